"""Seeded random texts, on which our scores must equal those of the tools that define them."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import jiwer
import pytest
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.lib_ter import translation_edit_rate

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.scoring import bootstrap
from seqmill.scoring.error_rates import COUNTS, Errors
from seqmill.scoring.settings import BleuSettings
from seqmill.scoring.ter import count_edits
from seqmill.scoring.translation import bleu_and_chrf, score_translations
from tests.project import command

SCLITE = ["sclite"] if shutil.which("sclite") else ["sctk", "sclite"]
needs_sclite = pytest.mark.skipif(not shutil.which(SCLITE[0]), reason="needs NIST's SCTK")

WORDS = {
    "de": 'der Die Straße 3,5 "Haus" geht. nicht &amp; über-all it\'s',
    "ru": "мы Идём домой, вечером 1.000 «да» нет реки",
    "ar": "ذهب الولد إلى المدرسة، اليوم ٣ صباحا",
    "hi": "वह आज घर जाता है। नहीं १२",
    "zh": "今天 我们 在 河边 散步 ， 然后 回家 。 GPU 3个",
    "ja": "今日 は 川 の そば を 歩き まし た 。 カメラ",
    "ko": "오늘 우리는 강가를 걸었습니다. 그리고 집에 갔다",
}


@pytest.fixture(autouse=True)
def quick_and_in_own_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 20)
    monkeypatch.chdir(tmp_path)


def garbled(words, vocabulary, draw, changes=3):
    """With some words replaced, dropped or added, and some phrases moved."""
    words = list(words)
    for _ in range(draw.randint(0, changes)):
        start = draw.randint(0, len(words))
        phrase = slice(start, start + draw.randint(0, 3))
        moved, words[phrase] = words[phrase], draw.choices(vocabulary, k=draw.randint(0, 1))
        if draw.random() < 0.5:
            place = draw.randint(0, len(words))
            words[place:place] = moved
    return words


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("language", WORDS)
def test_bleu_chrf_and_ter_equal_sacrebleus(language, count):
    draw, vocabulary = random.Random(f"{language}{count}"), WORDS[language].split()
    is_unspaced, lowercase = language in ("zh", "ja"), draw.random() < 0.5
    meanings = [draw.choices(vocabulary, k=draw.randint(0, 10)) for _ in range(25)]
    hypotheses, *streams = (
        [("" if is_unspaced else " ").join(garbled(words, vocabulary, draw)) for words in meanings]
        for _ in range(1 + count)
    )
    by_item = list(zip(*streams, strict=True))
    ours = score_translations(
        hypotheses, streams[0], lowercase=lowercase, more_references=[each[1:] for each in by_item]
    )
    theirs = {
        "bleu": BLEU(trg_lang=language, lowercase=lowercase),
        "chrf": CHRF(lowercase=lowercase),
        "ter": TER(normalized=is_unspaced, asian_support=is_unspaced),
    }
    for name, metric in theirs.items():
        assert ours[name]["value"] == pytest.approx(metric.corpus_score(hypotheses, streams).score)
        assert ours[name]["signature"] == str(metric.get_signature())
    settings = SimpleNamespace(score=BleuSettings(lowercase=lowercase))
    quick = bleu_and_chrf(hypotheses, [Pair.of("", *each) for each in by_item], settings)
    assert 0 < ours["bleu"]["value"] == quick["bleu"] and ours["chrf"]["value"] == quick["chrf"]


def test_items_may_have_different_numbers_of_references():
    hypotheses, first = ["a b c d e", "f g h i"], ["a b c d x", "f g h i j"]
    ours = score_translations(hypotheses, first, more_references=[["a b c d e"], []])["bleu"]
    theirs = BLEU().corpus_score(hypotheses, [first, ["a b c d e", None]])
    assert ours["value"] == pytest.approx(theirs.score) and "nrefs:var" in ours["signature"]


def test_the_search_for_long_segments_finds_sacrebleus_edits():
    draw = random.Random(0)
    for _ in range(60):
        vocabulary = list(map(str, range(draw.choice([3, 30, 300]))))
        reference = draw.choices(vocabulary, k=draw.randint(0, 12 if len(vocabulary) == 3 else 70))
        hypothesis = garbled(reference, vocabulary, draw, changes=5)[draw.choice([0, 0, 0, 30]) :]
        assert count_edits(hypothesis, reference) == translation_edit_rate(hypothesis, reference)[0]


@pytest.mark.parametrize("lengths", [(1, 120), (120, 2), (30, 30)], ids=["short", "long", "limit"])
def test_that_search_keeps_sacrebleus_band_and_its_limit_on_shifts(lengths):
    draw = random.Random(1)
    hypothesis, reference = (draw.choices("ab", k=length) for length in lengths)
    assert count_edits(hypothesis, reference) == translation_edit_rate(hypothesis, reference)[0]


def test_a_line_of_5000_words_is_scored():
    reference = [f"w{number}" for number in range(5000)]
    hypothesis = [*reference[:100], *reference[105:120], *reference[100:105], *reference[120:-1]]
    scores = score_translations([" ".join(hypothesis)], [" ".join(reference)])
    assert scores["ter"]["value"] == pytest.approx(100 * 2 / 5000)  # A shift and a missing word.


def random_utterances(seed, extras=()):
    draw, plain = random.Random(seed), ["a", "b", "é", "好"]
    references = [draw.choices([*plain, *extras], k=draw.randint(0, 10)) for _ in range(300)]
    return [draw.choices([*plain, "frog"], k=draw.randint(0, 10)) for _ in references], references


def test_the_counts_by_utterance_add_up_to_jiwers():
    hypotheses, references = (list(map(" ".join, side)) for side in random_utterances(0))
    for ours, theirs in (
        (Errors.of_words, jiwer.process_words),
        (Errors.of_characters, jiwer.process_characters),
    ):
        found = theirs(references, hypotheses)
        expected = [found.substitutions, found.deletions, found.insertions]
        assert ours(hypotheses, references).counts.sum(axis=0)[1:].tolist() == expected


def assert_equal_to_sclites(hypotheses, references, *options):
    files = ["-r", references, references[-3:], "-h", hypotheses, hypotheses[-3:], *options]
    report = subprocess.check_output(
        [*SCLITE, *files, "-e", "utf-8", "-F", "-D", "-o", "rsum", "stdout"], encoding="utf-8"
    )
    _, words, _, *edits = map(int, re.findall(r"\d+", re.search(r"\| Sum .*", report)[0])[:6])
    ours = json.loads(command("score", hypotheses, references, "--json"))["wer"]
    assert [ours[name] for name in COUNTS] == [words, *edits]


MARKUP = ["{ a / b é / @ }", "(b)", "fr-", "@"]


@needs_sclite
@pytest.mark.parametrize("extras", [["a;tag"], MARKUP], ids=["words", "markup"])
def test_wer_on_trn_equals_sclites(extras):
    for name, side in zip(("hyp.trn", "ref.trn"), random_utterances(1, extras), strict=True):
        lines = [f"{' '.join(words)} (s-{number})\n" for number, words in enumerate(side)]
        Path(name).write_text(";; a comment\n" + "".join(lines), encoding="utf-8")
    assert_equal_to_sclites("hyp.trn", "ref.trn", "-i", "spu_id")


@needs_sclite
@pytest.mark.parametrize("extras", [[], MARKUP], ids=["words", "markup"])
def test_wer_on_stm_equals_sclites(extras):
    hypotheses, references = random_utterances(2, extras)
    references[5] = ["IGNORE_TIME_SEGMENT_IN_SCORING"]
    stm = [
        f"r 1 s{number % 3} {20 * number} {20 * number + 15} <o,f0> {' '.join(words)}\n"
        for number, words in enumerate(references)
    ]
    ctm = [
        f"r 1 {20 * number + place} 0.5 {word} 0.9\n"
        for number, words in enumerate(hypotheses)
        for place, word in enumerate(words)
    ]
    Path("ref.stm").write_text(";; a comment\n" + "".join(stm), encoding="utf-8")
    Path("hyp.ctm").write_text("".join(ctm), encoding="utf-8")
    assert_equal_to_sclites("hyp.ctm", "ref.stm")
