"""seqmill: from raw corpora to a scored comparison of sequence models.

The public Python interface is `Project`, `load`, `dropout_proportions`, `UserError` and the module
`extend`.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqmill.errors import UserError
from seqmill.models.layers.dropout_schedule import dropout_proportions

if TYPE_CHECKING:
    from seqmill.api import Project
    from seqmill.engine.trained.model import TrainedModel

__all__ = ["Project", "UserError", "dropout_proportions", "load"]


def __getattr__(name: str) -> Any:
    if name != "Project":
        raise AttributeError(f"module 'seqmill' has no attribute '{name}'")
    from seqmill.api import Project  # Here, as every job imports this package and none plans.

    return Project


def load(model_folder: str | Path, device: str = "cpu") -> "TrainedModel":
    """Open a model folder. `load(folder).predict([...])` gives one output per input, decoded as
    the folder's experiment decodes."""
    from seqmill.engine.store.model_code import check_code_of_model
    from seqmill.engine.store.old_formats.format_2 import decoding_beside
    from seqmill.engine.trained.model import TrainedModel  # Here, so that planning loads no torch.

    check_code_of_model(Path(model_folder))
    return TrainedModel(model_folder, device, decoding_beside(Path(model_folder)))
