"""A trained model as a folder that transformers' `from_pretrained` opens."""

from pathlib import Path

import torch

from seqmill.data.part import Assets
from seqmill.data.pretrained.library import quietly
from seqmill.errors import UserError, did_you_mean
from seqmill.models.own_parts import LOSS_MODULES
from seqmill.models.pretrained.model import PretrainedModel
from seqmill.models.settings.own import own_parts_of
from seqmill.settings import Settings

TYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


def export_to_transformers(
    model: object, settings: Settings, assets: Assets, folder: Path, quantization: str
) -> list[str]:
    """Returns what the folder cannot hold, and so makes its outputs differ from the model's."""
    if quantization not in TYPES:
        raise UserError(
            f"`--quantization`: transformers stores no `{quantization}`. "
            + did_you_mean(quantization, TYPES)
        )
    if not isinstance(model, PretrainedModel):
        raise UserError("transformers cannot run an ensemble. Export one of its members.")
    if own_parts_of(settings).replace:
        raise UserError("transformers cannot run the layers of `model.replace`")
    differences = model.prepare_export(settings)
    differences += ["transformers has no `language_model`"] * ("language-model" in assets)
    model._modules.pop(LOSS_MODULES, None)
    network = model.lora.merge_and_unload() if model.lora else model.network
    # transformers would leave out Marian's position embeddings, which fine-tuning has changed.
    network._keys_to_ignore_on_save = None
    with quietly():
        for part in (network.to(TYPES[quantization]), *model.preprocessors):
            part.save_pretrained(folder)
    return differences
