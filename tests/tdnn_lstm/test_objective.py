"""LF-MMI and CTC, against sums over paths that are written out one by one."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from torch import nn

from seqmill.data.graphs.graph import NEVER
from seqmill.data.graphs.lexicon import SILENCE
from seqmill.data.graphs.unit_model import EDGE, FIRST_HISTORY
from seqmill.models.heads.denominator import Denominator, usual_shares
from seqmill.models.heads.numerator import Numerators
from seqmill.models.tdnn_lstm import Batch

NO_SILENCE = {"silence_at_edges": 0, "silence_between_words": 0}
LEXICON = "ab A B\nab(2) B B\na A\nb B\naa A A\n"


def random_scores(graphs, *shape, spread=1.0):
    generator = torch.Generator().manual_seed(0)
    return spread * torch.randn(*shape, graphs.topology.num_outputs, generator=generator)


def sum_over_paths(graphs, sequences, scores):
    """Of all ways to spread these sequences of units over the frames."""
    total, model = 0.0, graphs.unit_model
    for units in sequences:
        history, weight, sounds = FIRST_HISTORY, 0.0, []
        for unit in units:
            weight += model.scores.get(history, {}).get(unit, -math.inf)
            sounds.append(graphs.topology.sound(history[-1], unit))
            history = model.advance(history, unit)
        weight += model.scores.get(history, {}).get(EDGE, -math.inf)
        for durations in product(range(1, len(scores) - len(units) + 2), repeat=len(units)):
            if sum(durations) == len(scores):
                pairs = zip(sounds, durations, strict=True)
                path = [2 * sound + (frame > 0) for sound, count in pairs for frame in range(count)]
                total += math.exp(weight + scores[range(len(path)), path].sum())
    return math.log(total)


@pytest.mark.parametrize("biphones", [0, 4])
@torch.no_grad()
def test_the_objective_is_the_ratio_of_two_sums_over_paths(build, biphones):
    parts = build(lexicon=LEXICON, units={"biphones": biphones}, objective={"leak": 1e-8})
    graphs, model = parts.graphs, parts.model
    nn.init.normal_(model.output.weight)
    examples = [parts.example("ab a", 15), parts.example("b", 8)]
    a, b, pause = [(2,)], [(3,)], [(), (SILENCE,)]
    said = [(pause, [(2, 3), (3, 3)], pause, a, pause), (pause, b, pause)]

    expected = 0.0
    for slots, scores in zip(said, model.graph_scores(examples), strict=True):
        right = [sum(choices, ()) for choices in product(*slots)]
        every = [each for n in range(len(scores)) for each in product((0, 2, 3), repeat=n + 1)]
        expected += sum_over_paths(graphs, every, scores) - sum_over_paths(graphs, right, scores)
    loss, frames = model(model.collate(examples)).statistics["mmi_loss"]
    assert expected > 0.1
    assert (loss.item(), frames.item()) == (pytest.approx(expected, abs=1e-4), 5 + 3)


def test_the_leak_adds_a_jump_to_any_state_between_any_two_frames(build):
    graphs = build(texts=["ab", "b"], units=NO_SILENCE).graphs
    graph, scores = graphs.denominator(), random_scores(graphs, 4, 1)
    jumps = 0.1 * usual_shares(graph)
    assert jumps.sum() == pytest.approx(0.1)

    def onward(state, frame, may_jump=True):
        """The sum over all ends of a path. Before the first frame, it is in the state None."""
        total = sum(w * onward(to, frame, False) for to, w in enumerate(jumps)) if may_jump else 0
        if frame == len(scores):
            return total + math.exp(graph.final[state])
        moves = [(to, weight, 0) for to, weight in enumerate(graph.start)]
        if state is not None:
            arcs = zip(graph.arcs, graph.weights, strict=True)
            moves = [(state, 0, 1), *((to, w, 0) for (source, to), w in arcs if source == state)]
        return total + sum(
            math.exp(weight + scores[frame, 0, 2 * graph.labels[to] + stays])
            * onward(to, frame + 1)
            for to, weight, stays in moves
            if weight > NEVER
        )

    denominator = Denominator(graph, graphs.topology.num_outputs, leak=0.1)
    total, _ = denominator.forward_backward(scores, torch.tensor([4]))
    assert total.item() == pytest.approx(math.log(onward(None, 0)), abs=1e-5)


@pytest.mark.parametrize("objective", [{"output_l2": 0.1}, {"kind": "ctc"}])
def test_gradients_pass_gradcheck(build, objective):
    parts = build(lexicon=LEXICON, units={"biphones": 2}, objective=objective)
    model = parts.model.double()
    nn.init.normal_(model.output.weight)
    speech, numerators = model.collate([parts.example("ab a", 19), parts.example("b", 8)])

    def loss(frames, weight):
        batch = Batch(speech._replace(frames=frames), numerators)
        return torch.func.functional_call(model, {"output.weight": weight}, (batch,)).total

    inputs = speech.frames.double().requires_grad_(), model.output.weight.detach().requires_grad_()
    assert torch.autograd.gradcheck(loss, inputs, fast_mode=True)


def test_the_regularisers_are_the_outputs_squares_and_a_cross_entropy(build):
    parts = build(objective={"xent": 0.25, "output_l2": 0.5})
    model, examples = parts.model, [parts.example("ab a", 19), parts.example("b", 8)]
    nn.init.normal_(model.output.weight)
    batch = model.collate(examples)
    loss = model(batch)
    with torch.no_grad():
        squares = sum(np.square(scores).sum() for scores in model.graph_scores(examples))
    uniform = 10 * math.log(model.output.out_features)
    assert (loss.total - loss.statistics["mmi_loss"][0]).item() == pytest.approx(
        0.5 * squares / 2 + 0.25 * uniform, rel=1e-5
    )

    loss.statistics["xent_loss"][0].backward()
    assert model.output.weight.grad is None  # The occupancies are held constant.
    scores = model.output(model.hidden(*batch.speech[:2])[0])
    wanted = batch.numerators.forward_backward(scores, batch.speech.lengths)[1].sum(dim=(0, 1))
    torch.testing.assert_close(model.output_xent.bias.grad, 10 / len(wanted) - wanted)


@pytest.mark.parametrize("fraction, reaches_hidden_layers", [(0.19, False), (0.2, True)])
def test_the_cross_entropy_first_trains_only_its_own_layer(build, fraction, reaches_hidden_layers):
    parts = build(objective={"xent": 0.1, "xent_from": 0.2})
    model = parts.model
    nn.init.normal_(model.output_xent.weight)
    model.advance_to(fraction)
    model(model.collate([parts.example("ab a", 19)])).statistics["xent_loss"][0].backward()
    assert model.output_xent.weight.grad.any()
    assert (model.tdnn1.affine.weight.grad is not None) == reaches_hidden_layers


@pytest.mark.parametrize("spread", [0, 1, 100])
def test_thirty_seconds_stay_finite_and_occupancies_sum_to_one(build, spread):
    long = "ab a b aa " * 50
    parts = build(texts=[long, "b"])
    scores = random_scores(parts.graphs, 1000, 2, spread=spread).clamp(-30, 30)
    lengths = torch.tensor([1000, 7])
    numerators = Numerators.of([parts.graphs.numerator(text.split()) for text in (long, "b")])
    is_real = (torch.arange(1000)[:, None] < lengths).float()

    right, wanted = numerators.forward_backward(scores, lengths)
    every, expected = parts.model.denominator.forward_backward(scores, lengths)
    assert scores.dtype == right.dtype == every.dtype == torch.float32
    assert (right > -1e5).all() and (right < every).all() and every.isfinite().all()
    for occupancies in (wanted, expected):
        torch.testing.assert_close(occupancies.sum(dim=2), is_real, atol=1e-3, rtol=0)
    exact = numerators.forward_backward(scores.double(), lengths)[1]
    torch.testing.assert_close(wanted, exact.float(), atol=0.02, rtol=0)


def test_ctc_equals_torchs(build):
    graphs = build(units=NO_SILENCE, objective={"kind": "ctc"}).graphs
    logits, lengths = random_scores(graphs, 9, 2).requires_grad_(), torch.tensor([9, 4])
    scores = logits.log_softmax(dim=2)
    numerators = [graphs.numerator(words) for words in (["ab", "b", "aa"], ["b"])]
    assert [graph.shortest_path() for graph in numerators] == [7, 1]
    totals, occupancies = Numerators.of(numerators).forward_backward(scores, lengths)

    labels, blank = torch.tensor([2, 3, 3, 2, 2, 3]), graphs.topology.num_outputs - 1
    losses = nn.functional.ctc_loss(scores, labels, lengths, torch.tensor([5, 1]), blank, "none")
    torch.testing.assert_close(-totals, losses)
    torch.testing.assert_close(
        torch.autograd.grad(scores, logits, -occupancies, retain_graph=True),
        torch.autograd.grad(losses.sum(), logits),
    )


def test_the_unit_model_is_unsmoothed_and_keeps_the_longer_histories_that_matter(build):
    texts, (a, b, c, d) = ["abcd", "abcd", "abca", "dbcb"], range(2, 6)
    for histories, expected in ((0, 2 / 4), (1000, 2 / 3)):
        model = build(texts, units={**NO_SILENCE, "long_histories": histories}).graphs.unit_model
        assert math.exp(model.scores[model.advance((a, b), c)][d]) == pytest.approx(expected)
        assert c not in model.scores[model.advance((a, b), c)]
    assert {history for history in model.scores if len(history) == 3} == {(a, b, c), (d, b, c)}


def test_silence_has_its_chance_at_the_edges_and_between_words(build):
    scores = build(["a b"], units={"long_histories": 0}).graphs.unit_model.scores
    assert math.exp(scores[FIRST_HISTORY][SILENCE]) == pytest.approx(0.8)
    assert math.exp(scores[EDGE, 2][SILENCE]) == pytest.approx(0.1)
    assert math.exp(scores[2, 3][SILENCE]) == pytest.approx(0.8)


@pytest.mark.parametrize("text", ["", "bbbb a", "né <unk>"])
@pytest.mark.parametrize("kind", ["lf-mmi", "ctc"])
def test_a_transcript_unlike_any_in_training_has_a_loss(build, text, kind):
    parts = build(objective={"kind": kind})
    assert abs(parts.model(parts.model.collate([parts.example(text, 30)])).total.item()) < 100
