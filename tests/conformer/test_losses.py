"""The four losses and CTC's prefix score, against sums over all paths."""

from itertools import product

import numpy as np
import pytest
import torch

from seqmill.data.graphs.lexicon import SILENCE
from seqmill.data.graphs.training_graphs import TrainingGraphs
from seqmill.data.text.bpe import END
from seqmill.data.text.units import FIRST_UNIT
from seqmill.models.layers.dropout import ScheduledDropout, dropout_sites
from seqmill.search.ctc.prefix_scorer import CtcPrefixScorer
from tests.conformer import enumeration
from tests.conformer.enumeration import UNITS, log_sum
from tests.tdnn_lstm.test_objective import sum_over_paths

HEADS = ("ctc", "attention", "transducer", "lf-mmi")
SAID = [("aa", 3), ("ab a", 5), ("", 2), ("b", 1)]
"""Transcripts, each with its frames after subsampling."""


def losses_of(model, examples):
    statistics = model(model.collate(examples)).statistics
    return {head: statistics[f"{head}_loss".replace("-", "_")][0].item() for head in HEADS}


@pytest.mark.parametrize("output", ["softmax", "hmm"])
@torch.no_grad()
def test_each_loss_is_the_sum_over_all_paths(build, output, monkeypatch):
    monkeypatch.setattr("seqmill.models.heads.transducer_cells.NUMBERS_ON_CPU", 320)  # Two frames.
    parts = build(model={"output": output})
    model, examples = parts.model, [parts.example(*each) for each in SAID]
    expected = dict.fromkeys(HEADS[:3], 0.0)
    for example in examples:
        labels, states = tuple(example["labels"]), model.encode([example])[0][0]
        expected["ctc"] -= enumeration.by_ctc(model.frame_scores([example])[0])[labels]
        for name in ("attention", "transducer"):
            by_head = getattr(enumeration, f"by_{name}")
            expected[name] -= by_head(model.heads[name], states, [labels])[labels]
    found, loss = losses_of(model, examples), model(model.collate(examples))
    assert {head: found[head] for head in expected} == pytest.approx(expected, rel=1e-5)
    weighted = sum(weight * found[head] for head, weight in parts.settings.model.decoders.items())
    assert (loss.total.item(), loss.weight) == (pytest.approx(weighted), 2 + 4 + 1 + 1)


@torch.no_grad()
def test_lf_mmi_is_the_ratio_of_two_sums_over_paths(build, assets):
    parts, graphs = build(objective={"leak": 1e-8}), TrainingGraphs(assets["graphs"])
    examples = [parts.example("ab a", 4), parts.example("b", 2)]
    a, b, pause = [(2,)], [(3,)], [(), (SILENCE,)]
    said, expected = [(pause, a, b, pause, a, pause), (pause, b, pause)], 0.0
    for slots, scores in zip(said, parts.model.graph_scores(examples), strict=True):
        right = [sum(choices, ()) for choices in product(*slots)]
        every = [each for n in range(len(scores)) for each in product((0, 2, 3), repeat=n + 1)]
        expected += sum_over_paths(graphs, every, scores) - sum_over_paths(graphs, right, scores)
    found = losses_of(parts.model, examples)["lf-mmi"]
    squares = sum(np.square(each).sum() for each in parts.model.graph_scores(examples))
    assert expected > 0.1
    assert found - parts.settings.objective.output_l2 * squares / 2 == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("name, output", [*product(HEADS, ["softmax"]), ("attention", "hmm")])
def test_gradients_pass_gradcheck(build, name, output, monkeypatch):
    monkeypatch.setattr("seqmill.models.heads.transducer_cells.NUMBERS_ON_CPU", 320)
    decoders = {head: 1 if head == name else None for head in HEADS}
    parts = build(model={"decoders": decoders, "output": output, "dropout": 0})
    model = parts.model.double().train()  # With label smoothing.
    batch = model.collate([parts.example(*each) for each in SAID])
    last = [each for key, each in model.named_parameters() if "output" in key or "mixture" in key]

    def loss(features, *_):  # gradcheck changes the weights in place.
        return model(batch._replace(features=features)).total

    inputs = batch.features.double().requires_grad_(), *last
    assert last and torch.autograd.gradcheck(loss, inputs, fast_mode=True)


@pytest.mark.parametrize("output", ["softmax", "hmm"])
def test_no_loss_or_gradient_depends_on_the_batch(build, output):
    parts = build(model={"output": output})
    model, examples = parts.model, [parts.example(*each) for each in [*SAID, ("ba b", 12)]]
    examples.append(parts.example("a", 1) | {"features": np.ones((1, 7), np.float32)})

    def results(batch):
        total = model(model.collate(batch)).total
        gradients = torch.autograd.grad(total, list(model.parameters()))
        return torch.cat([total.view(1), *(each.flatten() for each in gradients)])

    apart = sum(results([example]) for example in examples)
    torch.testing.assert_close(results(examples), apart, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("kind", ["ctc", "lf-mmi"])
def test_an_utterance_with_too_few_frames_for_a_head_adds_nothing_to_its_loss(build, kind):
    decoders = {head: 1 if head == kind else None for head in HEADS}
    parts = build(model={"decoders": decoders}, objective={"output_l2": 0})
    model, fits, too_short = parts.model, parts.example("b", 3), parts.example("ab a", 1)

    def results(*batch):
        total = model(model.collate(batch)).total
        return total, torch.autograd.grad(total, list(model.parameters()))

    torch.testing.assert_close(results(fits, too_short), results(fits), atol=1e-4, rtol=1e-4)


def test_the_prefix_score_sums_the_paths_of_all_labellings_that_start_so():
    random = np.random.default_rng(0)
    emissions = [np.log(random.dirichlet([0.5] * (UNITS + 1), frames)) for frames in (4, 2)]
    whole = list(map(enumeration.by_ctc, emissions))
    scorer = CtcPrefixScorer(emissions, torch.device("cpu"))
    tokens, parents, totals = torch.full((2, 1), END), torch.arange(2)[:, None], torch.zeros(2, 1)
    for length in range(5):  # Each hypothesis is continued by each unit.
        prefixes = list(product(range(UNITS), repeat=length))
        found = totals[..., None] + scorer.step(tokens, parents)
        for own, sums in zip(found, whole, strict=True):
            ended = [sums.get(prefix, -np.inf) for prefix in prefixes]
            longer = [
                log_sum(sums[each] for each in sums if each[: length + 1] == prefix)
                for prefix in product(range(UNITS), repeat=length + 1)
            ]
            np.testing.assert_allclose(own[:, END], ended, atol=1e-4)
            np.testing.assert_allclose(own[:, FIRST_UNIT:].flatten(), longer, atol=1e-4)
        totals = found[..., FIRST_UNIT:].flatten(1)
        places = torch.arange(totals.numel()).view_as(totals)
        tokens, parents = FIRST_UNIT + places % UNITS, places // UNITS


@pytest.mark.parametrize("output", ["softmax", "hmm"])
def test_a_schedule_reaches_every_dropout_site_that_planning_knows(build, output):
    parts = build(model={"output": output})
    model, batch = parts.model, parts.model.collate([parts.example("ab a", 9)])
    assert set(parts.settings.model.dropout_sites()) == dropout_sites(model).keys()
    ScheduledDropout(model.train(), "0,0").advance_to(0.5)
    plain = model(batch).total
    assert model(batch).total == plain
    for name, site in dropout_sites(model).items():
        site.proportion = 0.5
        assert model(batch).total != plain, name
        site.proportion = 0
