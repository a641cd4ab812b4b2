import numpy as np
import pytest
import torch

from seqmill.errors import UserError
from seqmill.families.char_rnn import CharRnnFamily, CharRnnSettings
from seqmill.models.char_rnn import Prefixes
from seqmill.models.hardware.memory import check_model_fits, count_parameters
from seqmill.models.layers.dropout import dropout_sites

CELLS = ["gru", "fused-gru", "fused-lstm"]
SMALL = {"layers": 2, "blocks": 3, "width": 5}
TOKENS = torch.randint(128, (25, 4), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("blocks, parameters", [(3, 228_120_704), (2, 152_080_512)])
def test_the_original_sizes_give_the_original_counts(build, blocks, parameters):
    with torch.device("meta"):
        model = build(cell="gru", layers=3, blocks=blocks, width=2048)
    assert count_parameters(model) == parameters


def test_a_model_that_cannot_fit_is_refused_with_its_size(build):
    with pytest.raises(
        UserError, match=r"228,120,704 parameters need about 3\.6 GB.*model\.blocks"
    ):
        check_model_fits(
            lambda: build(cell="gru", layers=3, blocks=3, width=2048), torch.device("cpu"), 10**9
        )


def by_the_equations(model, tokens, width):
    """The logits, one step, layer and block at a time."""
    states, logits = {}, []
    for step in tokens:
        values = model.embedding(step)
        for depth, layer in enumerate(model.layers):
            if depth:
                values = torch.cat([values[:, -(width // 2) :], values[:, : -(width // 2)]], dim=1)
            outputs = []
            for block, x in enumerate(values.split(width, dim=1)):

                def affine(own, *parts, block=block):
                    weight = torch.cat([own.of_input[block], own.of_state[block]])
                    return torch.cat(parts, dim=1) @ weight + own.bias.split(weight.shape[1])[block]

                h = states.get((depth, block), torch.zeros_like(x))
                r, u = affine(layer.gates, x, h).sigmoid().chunk(2, dim=1)
                states[depth, block] = u * h + (1 - u) * affine(layer.candidate, x, r * h).tanh()
                outputs.append(states[depth, block])
            values = torch.cat(outputs, dim=1)
        logits.append(model.output(values))
    return torch.stack(logits)


def test_the_original_cell_follows_its_equations_in_values_and_gradients(build):
    model = build(cell="gru", **SMALL)
    assert set(model.layers[0].gates.bias.tolist()) == {1}
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    both = model.predict(TOKENS[:6], None)[0], by_the_equations(model, TOKENS[:6], 5)
    torch.testing.assert_close(*both)
    gradients = [torch.autograd.grad(each.square().mean(), [*model.parameters()]) for each in both]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("cell", CELLS)
def test_carrying_the_state_over_batches_equals_one_long_pass(build, cell):
    model, total, state = build(cell=cell, embedding=3, **SMALL), 0, None
    for start in range(0, 24, 4):
        loss = model(TOKENS[start : start + 5], state)
        total, state = total + loss.total, loss.state.detach()
    whole = model(TOKENS)
    torch.testing.assert_close((total, state), (whole.total, whole.state))
    assert not torch.allclose(model(TOKENS[20:]).state, state, atol=1e-3)


@pytest.mark.parametrize("cell", CELLS)
@torch.inference_mode()
def test_texts_cost_the_same_together_in_pieces_and_alone(build, monkeypatch, cell):
    model = build(cell=cell, **SMALL)
    texts = [TOKENS[:length, row].numpy() for row, length in enumerate([3, 25, 1, 11])]
    monkeypatch.setattr("seqmill.models.char_rnn.TOKENS_PER_PASS", 7)
    before = Prefixes([np.zeros(0)] * 4, model.zero_state(4))
    scores, states = model._read([{"tokens": text} for text in texts], before)
    for text, own, state in zip(texts, scores, states, strict=True):
        alone = model(torch.tensor(np.append(model.vocabulary.newline, text))[:, None])
        assert -own.sum() == pytest.approx(alone.total.item(), rel=1e-5)
        torch.testing.assert_close(state, alone.state[0])


def test_the_original_cell_trains_in_mixed_precision(build):
    model = build(cell="gru", **SMALL)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(TOKENS)
    loss.total.backward()
    assert loss.state.dtype == torch.float32
    assert loss.total.item() == pytest.approx(model(TOKENS).total.item(), rel=0.01)
    assert all(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize("cell", CELLS)
def test_planning_knows_the_dropout_sites_and_each_has_an_effect(build, cell):
    model = build(cell=cell, **SMALL).train()
    sites, plain = dropout_sites(model), model(TOKENS).total
    assert list(sites) == CharRnnFamily().dropout_sites(CharRnnSettings(model=SMALL))
    for site in sites.values():
        site.proportion = 0.5
        assert model(TOKENS).total != plain
        site.proportion = 0
