import pytest
import torch

from seqmill.engine.plan.plan import Plan
from seqmill.models.encoders.conformer import Conformer, Subsampling
from seqmill.models.hardware.memory import count_parameters
from seqmill.models.layers import subsampling
from seqmill.models.settings.conformer import ModelSettings
from tests.project import CHECKOUT


@pytest.mark.parametrize("frames", [7, 30, 41])
def test_tiles_give_the_outputs_and_gradients_of_the_convolutions(monkeypatch, frames):
    torch.manual_seed(0)
    monkeypatch.setattr(subsampling, "ROWS_PER_TILE", 5)
    layer = Subsampling(13, ModelSettings(width=8, channels=3)).double()
    features, found = torch.randn(2, frames, 13).double(), {}
    for fewest in (3, 4):
        monkeypatch.setattr(subsampling, "FEWEST_CHANNELS", fewest)
        states = layer(features)
        by_tiles = subsampling.tiles_are_faster(features, layer.first, layer.second)
        found[by_tiles] = states, torch.autograd.grad(states.sin().sum(), list(layer.parameters()))
    torch.testing.assert_close(found[True], found[False])


def test_the_librispeech_recipe_plans_an_encoder_of_the_documented_size(tmp_path):
    pipelines = Plan.read([CHECKOUT / "config/recipes/librispeech.yaml"], tmp_path).pipelines
    settings = pipelines["librispeech-100-conformer"].variant.settings
    with torch.device("meta"):
        encoder = Conformer(settings.features.mel_bins, settings.model)
    assert round(count_parameters(encoder), -5) == 24_700_000
