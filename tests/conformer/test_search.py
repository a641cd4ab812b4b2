"""Each search against the enumeration of all labellings, alone and in batches and ensembles."""

import math
from collections import defaultdict

import numpy as np
import pytest
import torch

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.text.bpe import END
from seqmill.data.text.units import FIRST_UNIT
from seqmill.errors import UserError
from seqmill.models.ensemble import Ensemble
from seqmill.search.transducer import LABELS_PER_FRAME
from tests.conformer import enumeration
from tests.conformer.enumeration import BLANK, labellings, log_sum

WIDE = 400
FUSED = {"alpha": 0.8, "beta": 1.5}
DECODERS = ("joint", "attention", "transducer", "ctc", "lf-mmi")
SEARCHES = [
    *({"decoder": name} for name in DECODERS[:4]),
    *({"decoder": name, **FUSED} for name in DECODERS[:4]),
    {"decoder": "lf-mmi", "lm_weight": 1},
]


def name_of(decode):
    return "-".join(map(str, decode.values()))


def enumerated(model, example, decoder):
    """The score of each labelling within the search's limit of length."""
    states = model.encode([example])[0][0]
    ctc, twice = enumeration.by_ctc(model.frame_scores([example])[0]), labellings(2 * len(states))
    if decoder == "transducer":
        return enumeration.by_transducer(model.heads[decoder], states, twice)
    if decoder == "attention":
        return enumeration.by_attention(model.heads[decoder], states, twice)
    attention = enumeration.by_attention(model.heads["attention"], states, list(ctc))
    return {labels: 0.3 * ctc[labels] + 0.7 * attention[labels] for labels in ctc}


def sentence_score(search, labels):
    """The language model's log10 probability of the whole sentence."""
    return search.word_model.total([FIRST_UNIT + label for label in labels]) / math.log(10)


@pytest.mark.parametrize("more", [{}, FUSED, {"length_penalty": 1}], ids=name_of)
@pytest.mark.parametrize(
    "decoder, output, frames",
    [
        ("joint", "softmax", (4, 1, 2)),
        ("joint", "hmm", (3, 2)),
        ("attention", "softmax", (2, 1)),
        ("attention", "hmm", (2, 1)),
        ("transducer", "softmax", (2, 1)),
    ],
)
@torch.inference_mode()
def test_a_wide_beam_finds_every_labelling_with_its_score(
    build, decoder, output, frames, more, monkeypatch
):
    monkeypatch.setattr("seqmill.search.transducer.LABELS_PER_FRAME", 2)
    parts = build(model={"output": output})
    examples = [parts.example("", count) for count in frames]
    search = parts.search(decoder=decoder, beam=WIDE, **more)
    for example, found in zip(examples, search.start(examples, {})(), strict=True):
        expected = enumerated(parts.model, example, decoder)
        for labels in expected:
            if "alpha" in more:
                bonus = FUSED["beta"] * len(parts.model.units.decode(labels).split())
                expected[labels] += FUSED["alpha"] * sentence_score(search, labels) + bonus
            expected[labels] /= (len(labels) + 1) ** more.get("length_penalty", 0)
        scores = {tuple(each.labels): each.score for each in found}
        assert scores == pytest.approx(expected, abs=1e-3)
        assert list(scores.values()) == sorted(scores.values(), reverse=True)


@pytest.mark.parametrize("weights", [{}, FUSED], ids=name_of)
@torch.inference_mode()
def test_a_wide_ctc_search_finds_the_best_labelling(build, weights, with_and_without_flashlight):
    parts = build()
    model, examples = parts.model, [parts.example("", frames) for frames in (1, 2, 3, 4, 4, 5)]
    words = parts.search(decoder="joint", **FUSED)
    expected = []
    for emissions in model.frame_scores(examples):
        scores = enumeration.by_ctc(emissions)
        if weights:  # This search writes only the model's words, and may put spaces around them.
            by_text = defaultdict(list)
            for labels, score in scores.items():
                if set((text := model.units.decode(labels)).split()) <= {"a", "b", "ab", "ba"}:
                    by_text[text].append(score)
            scores = {
                (labels := tuple(model.units.encode(text))): log_sum(sums)
                + FUSED["alpha"] * sentence_score(words, labels)
                + FUSED["beta"] * len(text.split())
                for text, sums in by_text.items()
            }
        expected.append(model.units.decode(max(scores, key=scores.get)))
    found = parts.search(decoder="ctc", beam=WIDE, **weights).run(examples)
    assert [output.text for output in found] == expected and len(set(expected)) > 1


@pytest.mark.parametrize("blank_bias", [-9, 0, 1])
@torch.inference_mode()
def test_greedy_transducer_search_is_the_plain_loop(build, blank_bias):
    parts = build()
    head = parts.model.heads["transducer"]
    head.output.bias[BLANK] += blank_bias
    examples, expected = [parts.example("", frames) for frames in (9, 1, 20, 4)], []
    for example in examples:
        states = parts.model.encode([example])[0][0]
        scores, labels = enumeration.next_symbol(head, states), []
        for frame in range(len(states)):
            while len(labels) < LABELS_PER_FRAME * len(states):
                if (symbol := scores(frame, labels).argmax()) == BLANK:
                    break
                labels.append(symbol)
        expected.append(labels)
    found = parts.search(decoder="transducer", beam=1).start(examples, {})()
    assert [best.labels for best, *_ in found] == expected and any(expected)


def listed(search, examples):
    """Each output with its words' times, the texts of its n-best list, and all their scores."""
    outputs = list(search.run(examples))
    words = [[word[:3] for word in each.words] for each in outputs]
    texts = [[entry.text for entry in each.nbest_entries] for each in outputs]
    return words, texts, [entry.score for each in outputs for entry in each.nbest_entries]


def assert_same(found, expected):
    assert found[:2] == expected[:2]
    assert found[2] == pytest.approx(expected[2], abs=1e-3)


@pytest.mark.parametrize("decode", SEARCHES, ids=name_of)
def test_outputs_and_n_best_lists_depend_on_no_batch_and_on_each_member(build, decode):
    parts, other = build(), build(seed=1)
    examples = [parts.example("", frames) for frames in (7, 1, 3, 10)]
    examples[1]["features"] = examples[1]["features"][:1]  # The shortest that audio can give.
    decode = decode | {"nbest": 3, "beam": 6}
    together = words, texts, _ = listed(parts.search(**decode), examples)
    assert_same(listed(parts.search(**decode, batch_tokens=1), examples), together)
    assert [each[0] for each in texts] == [" ".join(word[0] for word in each) for each in words]
    assert all(len(set(each)) == len(each) <= 3 for each in texts) and len(texts[0]) > 1

    def by_ensemble(*members):
        return listed(parts.search(Ensemble([each.model for each in members]), **decode), examples)

    assert_same(by_ensemble(parts, parts), together)
    assert_same(mixed := by_ensemble(parts, other), by_ensemble(other, parts))
    assert mixed[2] != pytest.approx(together[2], abs=1e-3)


@pytest.mark.parametrize("decoder", DECODERS[:3])
@torch.inference_mode()
def test_an_entrys_features_are_the_models_score_and_the_language_models(build, decoder):
    parts = build()
    search, example = parts.search(decoder=decoder, beam=WIDE, **FUSED), parts.example("", 1)
    entry = search._entry(
        next(each for each in search.start([example], {})()[0] if each.labels == [1])
    )
    expected = enumerated(parts.model, example, decoder)[1,], sentence_score(search, [1])
    assert [entry.features[key] for key in ("acoustic", "language_model")] == pytest.approx(
        expected, abs=1e-4
    )


@torch.inference_mode()
def test_an_ensemble_averages_the_probabilities_of_each_step(build):
    members = [build(seed).model for seed in range(2)]
    examples, zero = [build().example("", 2)], torch.zeros(1, dtype=int)

    def first_steps(model):
        attention = model.step_scorer(examples).step(zero[None] + END, zero[None])
        transducer = model.joiner(examples).scores(zero, zero, torch.full((1, 2), BLANK))
        return np.exp([*attention[0, 0], *transducer[0], *model.frame_scores(examples)[0][0]])

    expected = np.mean(list(map(first_steps, members)), axis=0)
    np.testing.assert_allclose(first_steps(Ensemble(members)), expected, rtol=1e-4)


@pytest.mark.parametrize("decoder", DECODERS[1:3])
def test_without_ctc_there_are_words_but_no_times(build, decoder):
    parts = build(model={"decoders": {"ctc": None, "lf-mmi": None}})
    search, examples = parts.search(decoder=decoder), [parts.example("", 3)]
    assert search.files(0, Utterance("u"), next(search.run(examples))).keys() == {"hyp", "text"}
    search.needs_word_times = True
    with pytest.raises(UserError, match=r"`model.decoders` has no `ctc`"):
        next(search.run(examples))
