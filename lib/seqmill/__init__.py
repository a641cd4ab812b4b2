"""seqmill: from raw corpora to a scored comparison of sequence models.

The public Python interface is `load`, `dropout_proportions` and the module `extend`.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from seqmill.models.layers.dropout_schedule import dropout_proportions

if TYPE_CHECKING:
    from seqmill.engine.trained.model import TrainedModel

__all__ = ["dropout_proportions", "load"]


def load(model_folder: str | Path, device: str = "cpu") -> "TrainedModel":
    """Open a model folder. `load(folder).predict([...])` gives one output per input, decoded as
    the folder's experiment decodes."""
    from seqmill.engine.store.model_code import check_code_of_model
    from seqmill.engine.store.old_formats.format_2 import decoding_beside
    from seqmill.engine.trained.model import TrainedModel  # Here, so that planning loads no torch.

    check_code_of_model(Path(model_folder))
    return TrainedModel(model_folder, device, decoding_beside(Path(model_folder)))
