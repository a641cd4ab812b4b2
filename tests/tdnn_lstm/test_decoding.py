"""Lexicons, and the search through the graph made of one."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from seqmill.data.graphs.lexicon import GARBAGE, read_lexicon
from seqmill.data.graphs.unit_model import EDGE
from seqmill.data.text.language_model import build_language_model
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.settings import LanguageModelJob
from seqmill.errors import UserError
from seqmill.search.graph.decoder import GraphDecoder
from seqmill.search.graph.decoding_graph import build_decoding_graph
from seqmill.search.settings import GraphDecodeSettings
from seqmill.settings import Settings

# Words that sound the same, that start alike, and that look like kaldilm's symbols.
LEXICON = "to T U\ntwo T U\ntool T U L\ngo G O\ngo G U\n#0 L O\n<eps> O O\nzoo Z U\n"
TEXTS = ["go to", "go to tool", "two tool", "#0 two", "<eps> go", "two two", "unlisted go"]


@pytest.fixture
def decoding(build, tmp_path):
    def parts_of(language_model=(), **sections):
        parts = build(TEXTS, lexicon=LEXICON, **sections)
        job = LanguageModelJob(language_model=dict(language_model))
        build_language_model(job, parts.inputs, tmp_path)
        assets = dict.fromkeys(("graphs", "language-model", "decoding-graph"), tmp_path)
        build_decoding_graph(Settings(), assets, tmp_path)
        return parts.graphs, GraphDecoder(assets, GraphDecodeSettings())

    return parts_of


def scores_that_say(graphs, phones, margin=20.0):
    """Two frames for each phone. `_` is silence."""
    topology, path, before = graphs.topology, [], EDGE
    for phone in phones:
        unit = 0 if phone == "_" else graphs.lexicon.units.index(phone)
        sound, before = topology.sound(before, unit), unit
        path += [sound, topology.num_outputs - 1] if topology.is_ctc else [2 * sound, 2 * sound + 1]
    return margin * np.eye(topology.num_outputs, dtype=np.float32)[path]


@pytest.mark.parametrize("kind", ["lf-mmi", "ctc"])
@pytest.mark.parametrize("biphones", [0, 5])
def test_words_come_out_with_their_times(decoding, kind, biphones):
    graphs, decoder = decoding(objective={"kind": kind}, units={"biphones": biphones})
    words = decoder.words(scores_that_say(graphs, "_GUTU_TULLOTUOO_"), 1)
    assert [word.text for word in words] == ["go", "to", "tool", "#0", "two", "<eps>"]
    assert [word.start * 16 for word in words] == [1, 3, 6, 9, 11, 13]
    last_blank = 0.5 * (kind == "ctc")
    assert [word.end * 16 + last_blank for word in words] == [3, 5, 9, 11, 13, 15]
    assert all(0.99 < word.confidence <= 1 for word in words)


def test_the_weight_trades_the_language_model_against_the_sound(decoding):
    graphs, decoder = decoding()
    scores = scores_that_say(graphs, "GOLO", 1.1) + scores_that_say(graphs, "GOTU", 1)
    heard = {weight: [word.text for word in decoder.words(scores, weight)] for weight in (0.05, 1)}
    assert heard == {0.05: ["go", "#0"], 1: ["go", "to"]}


def test_silence_and_a_word_cut_short_give_no_word(decoding):
    graphs, decoder = decoding()
    assert decoder.words(scores_that_say(graphs, "__"), 1) == []
    assert decoder.words(scores_that_say(graphs, "G")[:1], 1) == []


def test_a_binary_language_model_is_refused(build, tmp_path):
    build()
    (tmp_path / "language_model.json").write_text('{"unit": "words"}', encoding="utf-8")
    (tmp_path / "model.kenlm").symlink_to(Path(__file__).parents[1] / "text/tiny.kenlm")
    with pytest.raises(UserError, match="Give the ARPA file"):
        build_decoding_graph(Settings(), {"graphs": tmp_path, "language-model": tmp_path}, tmp_path)


def test_unlisted_words_are_garbage_and_untrained_phones_are_left_out(build, caplog):
    lexicon = build(TEXTS, lexicon=LEXICON).graphs.lexicon
    assert "lacks 6.7% of the training transcripts' words, such as `unlisted`" in caplog.text
    assert lexicon.choices(["unlisted"])[1] == [((GARBAGE,), 1)]
    assert "Z" not in lexicon.units and not lexicon.pronunciations("zoo")
    with pytest.raises(UserError, match=r"lacks 93\.3% .* set `text\.case`"):
        build(TEXTS, lexicon=LEXICON.upper())
    with pytest.raises(UserError, match=r"only in another case or with other punctuation"):
        build([*TEXTS[1:], TEXTS[0].capitalize() + "."], lexicon=LEXICON)


@pytest.mark.parametrize(
    "content",
    [
        b"a AH\na EY\ntwo T UW\n",
        b";;; CMUdict\nA  AH\nA(1)  EY\nTWO  T UW\n",
        b"a AH\na(2) EY # the letter\n\ntwo T UW\ntwo T UW",
        b"a 1.0 AH\na 0.25 EY\ntwo 1 T UW\n",
        b"a\t0.99\t0.1\t1.0\t1.0\tAH\na\tEY\ntwo\tT UW\n",
        b"A\tAH\nA(2)\tEY\nA TWO\tAH T UW\nTWO\tT UW\n",
        gzip.compress("\ufeffa AH\r\na EY\r\ntwo T UW\r\n".encode()),
    ],
    ids=["kaldi", "cmudict", "comments", "lexiconp", "montreal", "phrase", "windows"],
)
def test_the_usual_forms_of_a_lexicon_read_alike(tmp_path, content):
    (tmp_path / "lexicon").write_bytes(content)
    entries = read_lexicon(tmp_path / "lexicon", None, Normalization(case="lower"))
    assert entries == {"a": [("AH",), ("EY",)], "two": [("T", "UW")]}


def test_a_word_without_phones_is_named(build):
    with pytest.raises(UserError, match="line 2: found `b`, but a line of a lexicon"):
        build(lexicon="a A\nb\n")


def test_an_abbreviation_adds_nothing_to_a_word_with_its_own_entry(tmp_path):
    lines = "in. IH N CH\nin IH N\nin.(2) IH N CH IH Z\nMR. M IH S T ER\nIN(2) IH0 N\n"
    (tmp_path / "lexicon").write_text(lines, encoding="utf-8")
    text = Normalization(case="lower", strip_punctuation=True)
    assert read_lexicon(tmp_path / "lexicon", None, text) == {
        "in": [("IH", "N"), ("IH0", "N")],
        "mr": [("M", "IH", "S", "T", "ER")],
    }


def test_the_list_has_each_homophone_once_with_the_same_acoustic_score(decoding):
    graphs, decoder = decoding()
    scores = scores_that_say(graphs, "_GUTU_")
    first, second, *_ = decoder.hypotheses(scores, 2, count=5)
    assert (first.text, second.text) == ("go to", "go two")
    for each in (first, second):
        assert each.features["acoustic"] == pytest.approx(scores.sum())
        assert each.score == pytest.approx(scores.sum() / 2 + each.features["graph"])
    assert first.score > second.score
    assert decoder.hypotheses(scores, 2, count=1) == [first]
