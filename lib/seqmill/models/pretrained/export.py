"""A trained model as a folder that transformers' `from_pretrained` opens."""

from pathlib import Path

import torch

from seqmill.data.pretrained.library import quietly
from seqmill.engine.trained.model import TrainedModel
from seqmill.errors import UserError, did_you_mean
from seqmill.models.pretrained.model import PretrainedModel

TYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


def export_to_transformers(trained: TrainedModel, folder: Path, quantization: str) -> list[str]:
    """Returns what the folder cannot hold, and so makes its outputs differ from the model's."""
    if quantization not in TYPES:
        raise UserError(
            f"`--quantization`: transformers stores no `{quantization}`. "
            + did_you_mean(quantization, TYPES)
        )
    model = trained.model
    assert isinstance(model, PretrainedModel)
    differences = model.prepare_export(trained.folder.settings())
    network = model.lora.merge_and_unload() if model.lora else model.network
    # transformers would leave out Marian's position embeddings, which fine-tuning has changed.
    network._keys_to_ignore_on_save = None
    with quietly():
        for part in (network.to(TYPES[quantization]), *model.preprocessors):
            part.save_pretrained(folder)
    return differences
