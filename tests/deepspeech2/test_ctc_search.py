import sys
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
from scipy.special import logsumexp

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.text.ctc_paths import best_path_of, labels_of
from seqmill.data.text.language_model import build_language_model
from seqmill.data.text.settings import LanguageModelJob, UnitsJob
from seqmill.data.text.units import Units, learn_units
from seqmill.scoring.nist import ctm_lines
from seqmill.search.ctc.decoder import BeamOptions
from seqmill.search.ctc.prefix import PlainSearch, PrefixSearch
from seqmill.search.ctc.words import words_of

TEXTS = ["ab ca"] * 9 + ["ab cb", "aab", "c"]
TRAIN = {"parsed.train": [Utterance("u", text) for text in TEXTS]}


@pytest.fixture
def units(tmp_path, request):
    learn_units(UnitsJob(bpe=getattr(request, "param", None)), TRAIN, tmp_path)
    return Units.open(tmp_path)


def emissions_of(units, frames):
    """Each frame is a unit's name, `-` for the blank, or such names with their probabilities."""
    names = [name.replace("\u2581", " ") for name in units.names] + ["-"]
    rows = [frame if isinstance(frame, dict) else {frame: 0.9} for frame in frames]
    return np.log([[row.get(name, 1e-4) for name in names] for row in rows])


@pytest.fixture
def search(units, tmp_path, with_and_without_flashlight):
    def best_text(frames, alpha=1.0, beta=0.0, cutoff_top_n=40, unit="words"):
        build_language_model(LanguageModelJob(language_model={"unit": unit}), TRAIN, tmp_path)
        options = BeamOptions(50, cutoff_top_n, alpha, beta)
        path = next(
            PrefixSearch.open(tmp_path, units).paths(emissions_of(units, frames), options)
        ).path
        assert len(path) == len(frames)
        return units.decode(labels_of(path, len(units)))

    return best_text


def test_words_have_their_times_and_confidences(units):
    emissions = emissions_of(units, [*" aa-ab -", {"c": 0.5}, "-"])
    words = words_of(emissions.argmax(axis=1), emissions, units)
    utterance = Utterance("u", recording="my call", channel=1, start_s=10, duration_s=1)
    assert ctm_lines(utterance, words).splitlines() == [
        "my_call 2 10.100 0.500 aab 0.900",
        "my_call 2 10.800 0.100 c 0.500",
    ]


@pytest.mark.parametrize("unit", ["words", "characters"])
def test_alpha_lets_the_language_model_decide(search, unit):
    frames = [*"ab c", {"a": 0.4, "b": 0.6}]
    assert search(frames, alpha=0, unit=unit) == "ab cb"
    assert search(frames, alpha=1, unit=unit) == "ab ca"
    assert search(frames, alpha=1, cutoff_top_n=1, unit=unit) == "ab cb"


@pytest.mark.parametrize("unit", ["words", "characters"])
def test_beta_pays_for_more_words(search, unit):
    frames = ["-", {"c": 0.3, "-": 0.7}, "-"]
    assert [search(frames, alpha=0, beta=beta, unit=unit) for beta in (0, 2)] == ["", "c"]


def test_the_paths_of_a_prefix_add_up(search):
    assert search([{"c": 0.4, "-": 0.6}] * 2, alpha=0) == "c"


def test_a_word_model_spells_only_its_words_and_a_character_model_anything(search):
    frames = ["c", "-", {"c": 0.9, "a": 0.01}]
    assert [search(frames, alpha=0.1, unit=unit) for unit in ("words", "characters")] == [
        "ca",
        "cc",
    ]


@pytest.mark.parametrize("units", [{"size": 10}], indirect=True)
@pytest.mark.parametrize("lasting, pause", [(1, []), (1, ["-"]), (3, ["-"])])
def test_subwords_are_searched_however_long_they_last(search, units, lasting, pause):
    names = [units.names[index].replace("\u2581", " ") for index in units.encode("ab cb c")]
    assert search([frame for name in names for frame in [name] * lasting + pause]) == "ab cb c"


@pytest.mark.parametrize("units", [{"size": 10}], indirect=True)
def test_a_long_pause_does_not_make_an_unlikely_subword_likely(search, units):
    names = [units.names[index].replace("\u2581", " ") for index in units.encode("ab")]
    assert search([*({name: 0.2, "-": 0.8} for name in names), *["-"] * 50], alpha=0) == ""


@pytest.mark.parametrize("unit", ["words", "characters"])
def test_emissions_that_are_not_numbers_still_give_a_path(search, unit):
    assert search([dict.fromkeys(" abc-", np.nan)] * 3, unit=unit) == ""


@pytest.mark.parametrize(
    "units, unit",
    [(None, "words"), (None, "characters"), ({"size": 10}, "words")],
    indirect=["units"],
)
def test_our_decoders_find_the_same_beam_as_flashlights(units, unit, tmp_path, monkeypatch):
    pytest.importorskip("flashlight")
    draw = np.random.default_rng(0)
    words = ["".join(draw.choice(list("abc"), draw.integers(1, 5))) for _ in range(40)]
    texts = [Utterance("u", " ".join(draw.choice(words, 4))) for _ in range(60)]
    job = LanguageModelJob(language_model={"unit": unit, "order": 4})
    build_language_model(job, {"parsed.train": texts}, tmp_path)
    theirs = PrefixSearch.open(tmp_path, units)
    monkeypatch.setitem(sys.modules, "flashlight", None)
    ours = PrefixSearch.open(tmp_path, units)

    for frames, beam, cutoff_top_n in [(1, 8, 40), (25, 2, 40), (25, 16, 3), (40, 64, 40)] * 3:
        emissions = np.log(draw.dirichlet([0.3] * (len(units) + 1), frames))
        options = BeamOptions(beam, cutoff_top_n, draw.uniform(0, 3), draw.uniform(-1, 3))
        expected, found = (list(each.paths(emissions, options)) for each in (theirs, ours))
        assert [each.score for each in found] == pytest.approx([each.score for each in expected])
        assert labels_of(found[0].path, len(units)) == labels_of(expected[0].path, len(units))
        assert found[0].language_model == pytest.approx(expected[0].language_model)


def all_paths(emissions):
    """The log probability of each path, by the labels that it spells."""
    found, (frames, outputs) = defaultdict(dict), emissions.shape
    for path in product(range(outputs), repeat=frames):
        labels = tuple(unit for unit, _ in groupby(path) if unit != outputs - 1)
        found[labels][path] = emissions[range(frames), path].sum()
    return found


def random_emissions(frames, outputs):
    return np.log(np.random.default_rng(frames).dirichlet([0.5] * outputs, frames))


@pytest.mark.parametrize("frames, outputs", [(0, 3), (1, 3), (2, 2), (5, 4), (6, 3)])
def test_a_wide_beam_without_a_language_model_equals_the_enumeration(frames, outputs):
    emissions = random_emissions(frames, outputs)
    by_labels = all_paths(emissions)
    totals = {labels: logsumexp(list(paths.values())) for labels, paths in by_labels.items()}
    found = list(PlainSearch().paths(emissions, BeamOptions(1000, outputs)))
    assert [each.score for each in found] == pytest.approx(sorted(totals.values(), reverse=True))
    for each, labels in zip(found, sorted(totals, key=totals.get, reverse=True), strict=True):
        assert tuple(each.path) == max(by_labels[labels], key=by_labels[labels].get)
    for labels in product(range(outputs - 1), repeat=min(frames + 1, 4)):
        assert (best_path_of(labels, emissions) is None) == (labels not in by_labels)


@pytest.mark.parametrize("beam, cutoff_top_n", [(1, 3), (4, 3), (4, 1)])
def test_a_narrow_beam_counts_no_path_twice(beam, cutoff_top_n):
    emissions = random_emissions(6, 4)
    by_labels = all_paths(emissions)
    found = PlainSearch().paths(emissions, BeamOptions(beam, cutoff_top_n))
    scores = {tuple(labels_of(each.path, 3)): each.score for each in found}
    assert len(scores) == beam
    for labels, score in scores.items():
        assert score <= logsumexp(list(by_labels[labels].values())) + 1e-9


@pytest.mark.filterwarnings("ignore:invalid value")
def test_without_a_language_model_emissions_that_are_not_numbers_still_give_a_path():
    [found] = PlainSearch().paths(np.full((3, 4), np.nan), BeamOptions(4, 3))
    assert len(found.path) == 3
