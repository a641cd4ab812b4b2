import numpy as np
import pytest
import torch
from torch import nn

from seqmill.engine.plan.config.source import read_config
from seqmill.families.deepspeech2 import DeepSpeech2Family
from seqmill.models.hardware.memory import count_parameters
from seqmill.models.layers.dropout import dropout_sites
from seqmill.models.layers.recurrent import Layout, recurrent_layer
from seqmill.models.settings.deepspeech2 import ModelSettings
from tests.project import CHECKOUT

CELLS = ["simple", "gru", "fused-lstm", "fused-gru"]


def examples(*lengths, labels=(1,)):
    draw = np.random.default_rng(0)
    return [
        {"features": draw.normal(size=(length, 8)).astype(np.float32), "labels": np.array(labels)}
        for length in lengths
    ]


def test_the_librispeech_recipe_has_the_originals_sizes(build):
    recipe = read_config(CHECKOUT / "config" / "recipes" / "librispeech.yaml")
    sizes = recipe["experiments"]["librispeech-deepspeech2"]["model"]
    with torch.device("meta"):
        model = build(161, "\u2581'abcdefghijklmnopqrstuvwxyz", **sizes)
        image, lengths = torch.zeros(1, 1, 161, 161), torch.tensor([161])
        for convolution, shape in zip(
            model.convolutions, [(32, 81, 54), (32, 41, 54)], strict=True
        ):
            image, lengths = convolution(image, lengths)
            assert image.shape[1:] == shape
    assert model.describe()[1:3] == ["convolution 1: 32 x 81 x 54", "convolution 2: 32 x 41 x 54"]
    assert count_parameters(model) == 45_024_509


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("convolutions", [[], [{"kernel": [4, 6], "stride": [2, 3]}, {}]], ids=len)
@torch.no_grad()
def test_an_utterance_gives_the_same_alone_as_in_a_padded_batch(build, cell, convolutions):
    model, batch = build(cell=cell, convolutions=convolutions), examples(9, 40, 1, 23)
    model(model.collate(batch))  # Batch norm learns to map padding to something else than zero.
    model.eval()
    for example, together in zip(batch, model.frame_scores(batch), strict=True):
        assert len(together) == model.output_frames(len(example["features"]))
        np.testing.assert_allclose(together, model.frame_scores([example])[0], atol=1e-5)


@pytest.mark.parametrize("cell", CELLS)
def test_every_parameter_learns_and_planning_knows_the_dropout_sites(build, cell):
    model = build(cell=cell, share_input_weights=False)
    model(model.collate(examples(20, 13))).total.backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    assert list(dropout_sites(model)) == DeepSpeech2Family().dropout_sites(model.settings)


def test_a_batch_of_one_frame_can_be_trained(build):
    model = build()
    assert model(model.collate(examples(1))).total.isfinite()


def test_a_fused_layer_equals_torchs_bidirectional_lstm_on_packed_sequences():
    layer = recurrent_layer(3, ModelSettings(width=4)).eval()
    both = nn.LSTM(3, 4, bidirectional=True)
    for suffix, direction in zip(["", "_reverse"], layer.directions, strict=True):
        for name, weight in direction.named_parameters():
            getattr(both, name + suffix).data = weight
    packed = nn.utils.rnn.pack_sequence([torch.randn(5, 3), torch.randn(2, 3)])
    found = layer(packed.data, Layout(torch.tensor([5, 2]), 5))
    torch.testing.assert_close(found, both(packed)[0].data, atol=1e-4, rtol=0)


@pytest.mark.parametrize("cell", ["simple", "gru"])
@torch.no_grad()
def test_the_originals_cells_follow_their_formulas(cell):
    torch.manual_seed(0)
    layer, frames = (
        recurrent_layer(3, ModelSettings(cell=cell, width=4)).eval(),
        40 * torch.randn(6, 3),
    )
    layer.bias.normal_()
    found = layer(frames, Layout(torch.tensor([6]), 6)).view(6, 2, 4)
    assert (found.max() == 24) == (cell == "simple")
    for side, times in enumerate([range(6), range(5, -1, -1)]):
        inputs = layer.projections[-side](frames) + layer.bias.view(2, -1)[side]
        state, weights = torch.zeros(4), layer.recurrence[side].split(4, dim=1)
        for time in times:
            u = inputs[time].split(4)
            if cell == "simple":
                state = (u[0] + state @ weights[0]).clamp(0, 24)
            else:
                z, r = ((u[gate] + state @ weights[gate]).sigmoid() for gate in (0, 1))
                state = (1 - z) * state + z * (u[2] + (r * state) @ weights[2]).relu()
            torch.testing.assert_close(found[time, side], state, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("per, scale, weight", [("label", 1, 2), ("frame", 1 / 3, 1)])
@torch.no_grad()
def test_the_loss_sums_all_paths_with_the_blank_last(build, per, scale, weight):
    model, batch = build(convolutions=[], loss_per=per).eval(), examples(3, labels=(1, 2))
    emissions = model.frame_scores(batch)[0]
    paths = [(1, 2, 3), (1, 3, 2), (3, 1, 2), (1, 1, 2), (1, 2, 2)]
    likelihood = sum(np.exp(emissions[range(3), path].sum()) for path in paths)
    loss = model(model.collate(batch))
    assert (loss.total.item(), loss.weight) == pytest.approx(
        (-np.log(likelihood) * scale, weight), 1e-5
    )


@pytest.mark.parametrize("cell", ["simple", "gru"])
def test_the_recurrent_weights_get_their_true_gradient(cell):
    torch.manual_seed(0)
    layer = recurrent_layer(3, ModelSettings(cell=cell, width=2, dropout=0)).double()
    inputs = torch.randn(7, 3).double(), Layout(torch.tensor([4, 3]), 4)
    assert torch.autograd.gradcheck(lambda *weights: layer(*inputs), (layer.recurrence, layer.bias))


@pytest.mark.parametrize("cell", ["simple", "gru"])
def test_the_originals_cells_train_in_mixed_precision(build, cell):
    model = build(cell=cell, dropout=0)
    batch = model.collate(examples(20, 13))
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(batch).total
    loss.backward()
    assert loss.item() == pytest.approx(model(batch).total.item(), rel=0.05)
    assert model.recurrent[0].recurrence.grad.isfinite().all()
