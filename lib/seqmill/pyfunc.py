"""What `mlflow.pyfunc.load_model` calls. Stored runs name this module, so it cannot move."""

from pathlib import Path
from typing import Any

from seqmill.engine.trained.folder import DECODE_FILE
from seqmill.engine.trained.model import TrainedModel
from seqmill.errors import UserError


class Predictor:
    def __init__(self, folder: str, decode: dict[str, Any]) -> None:
        if decode and not Path(folder, DECODE_FILE).exists():
            # Up to release 0.2.0, a run had its experiment's settings in `decode`.
            self._model, self._decode = TrainedModel(folder, decoding={"decode": decode}), {}
        else:
            self._model, self._decode = TrainedModel(folder), decode

    def predict(self, inputs: Any, params: dict[str, Any] | None = None) -> list[str]:
        """`inputs` is a list, an array, a Series, or a DataFrame with one column."""
        if getattr(inputs, "ndim", 1) == 2:
            if inputs.shape[1] != 1:
                raise UserError(f"the input has {inputs.shape[1]} columns, and must have one")
            inputs = getattr(inputs, "values", inputs)[:, 0]
        inputs = [inputs] if isinstance(inputs, str) else inputs
        return self._model.predict(inputs, **self._decode | (params or {}))


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> Predictor:
    return Predictor(path, (model_config or {}).get("decode", {}))
