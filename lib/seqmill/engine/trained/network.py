"""Building a family's network. Training needs this, and no search."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from seqmill.data.part import Assets
from seqmill.families.family import Family, FamilySettings
from seqmill.models.model import Model
from seqmill.models.own_parts import add_own_parts, check_own_layers
from seqmill.models.settings.own import own_parts_of
from seqmill.models.weights import load_weights


def new_model(family: Family, settings: FamilySettings, assets: Assets) -> Model:
    """The family's network with the user's own layers and loss terms, and with new weights.

    Training, tuning and search all get their model from here.
    """
    model = family.build_model(settings, assets)
    add_own_parts(model, own_parts_of(settings))
    check_own_layers(model)
    return model


def load_model(family: Family, settings: FamilySettings, assets: Assets, weights: Path) -> Model:
    """The network with trained weights, on the CPU and in evaluation mode."""
    # The caller's random numbers stay as they were. The caller may be a loss term that loads its
    # teacher while its own model is built without weights, to be measured.
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        model = new_model(family, settings, assets)
    load_weights(model, load_file(weights), weights)
    # Again, as a zero-initialised layer passes the check until it is trained.
    check_own_layers(model)
    return model.eval()
