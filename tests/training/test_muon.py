"""Muon: its arithmetic, and which parameters it trains."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from seqmill.training import muon
from seqmill.training.optimizer import Optimizer
from seqmill.training.settings import TrainSettings
from tests.gpu.cases import CASES
from tests.training.toy import Toy, trained

RATE = 0.02


def optimizer_of(model, **settings):
    settings = TrainSettings(optimizer="muon", reduction="sum", clip_norm=None, **settings)
    return Optimizer(model, settings)


def changes(model, step):
    """Of each parameter, after three steps on gradients that depend only on its size."""
    before = deepcopy(model.state_dict())
    random = torch.Generator().manual_seed(0)
    for _ in range(3):
        for parameter in model.parameters():
            parameter.grad = torch.randn(parameter.numel(), generator=random).view_as(parameter)
        step()
    return {name: after - before[name] for name, after in model.state_dict().items()}


def our_changes(model, **settings):
    optimizer = optimizer_of(model, **settings)
    return changes(model, lambda: optimizer.step(RATE, 0.0, 1.0))


def matrices(*shapes):
    torch.manual_seed(0)
    return nn.ParameterList(torch.randn(shape) for shape in shapes)


@pytest.mark.parametrize("most_values", [1, 2**24])
def test_updates_are_torchs_up_to_its_rounding(monkeypatch, most_values):
    monkeypatch.setattr(muon, "MOST_VALUES_IN_A_BATCH", most_values)
    model = matrices((16, 48), (48, 16), (16, 48), (32, 24))
    ours = our_changes(deepcopy(model), weight_decay=0.1, momentum=0.8)
    reference = torch.optim.Muon(
        model.parameters(), RATE, weight_decay=0.1, momentum=0.8, adjust_lr_fn="match_rms_adamw"
    )
    for name, change in changes(model, reference.step).items():
        assert (ours[name] - change).norm() < 0.03 * change.norm()


def test_a_convolution_is_one_matrix_and_a_stack_is_several():
    convolution = our_changes(nn.Conv2d(2, 8, (3, 4), bias=False))["weight"]
    torch.testing.assert_close(convolution.flatten(1), our_changes(matrices((8, 24)))["0"])
    stack = our_changes(matrices((2, 8, 24)))["0"]
    torch.testing.assert_close([*stack], [*our_changes(matrices((8, 24), (8, 24))).values()])


def test_embeddings_outputs_and_vectors_are_trained_by_adamw():
    model = Toy()
    ours = our_changes(deepcopy(model))
    reference = torch.optim.AdamW(model.parameters(), RATE, (0.9, 0.98), weight_decay=0)
    theirs = changes(model, reference.step)
    different = {name for name in ours if not torch.allclose(ours[name], theirs[name], atol=1e-6)}
    assert different == {"rnn.weight_ih_l0", "rnn.weight_hh_l0"}


def test_a_matrix_that_is_tied_to_an_embedding_is_not_hidden():
    model = nn.Sequential(nn.Linear(4, 6), nn.Embedding(6, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    assert list(muon.hidden_matrices(model)) == [model[2].weight]


@pytest.mark.parametrize(
    ("family", "case", "left_to_adamw"),
    [
        ("transformer", "rotary-hmm", {"output_table"}),
        ("deepspeech2", "fused-lstm", {"output.weight"}),
        ("tdnn-lstm", "lf-mmi", {"lstm1.peepholes", "output.weight", "output_xent.weight"}),
        ("tree-lstm", "muon", {"embedding.weight", "output.weight"}),
        ("char-rnn", "gru", {"embedding.weight", "output.weight"}),
    ],
)
def test_which_matrices_of_each_family_are_not_hidden(tmp_path, family, case, left_to_adamw):
    model = CASES[family][case](family, tmp_path).build()
    hidden = muon.hidden_matrices(model)
    others = {name for name, p in model.named_parameters() if p.ndim > 1 and p not in hidden}
    assert others == left_to_adamw


def test_rate_scales_reach_muon():
    plain = our_changes(matrices((8, 24)))["0"]
    torch.testing.assert_close(our_changes(matrices((8, 24)), rate_scale={"0": 3})["0"], 3 * plain)


@pytest.mark.parametrize("freeze", [(), ("rnn",)], ids=["all", "no hidden matrix"])
def test_a_model_learns(tmp_path, freeze):
    trainer = trained(tmp_path, optimizer="muon", epochs=5, learning_rate=0.08, freeze=freeze)
    assert trainer.state.epochs[-1]["dev"]["accuracy"] > 95


def test_momentum_needs_muon():
    with pytest.raises(
        ValueError, match=r"`momentum` has no effect without `optimizer: muon`.*0.95"
    ):
        TrainSettings(momentum=0.9)
