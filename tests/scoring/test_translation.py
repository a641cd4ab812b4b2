import json
import random
import subprocess
import sys

import pytest
from sacrebleu.metrics import BLEU, CHRF

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.errors import UserError
from seqmill.families.transformer import TransformerSettings
from seqmill.scoring.translation import score_pairs, score_translations
from tests.tiny import number_pairs

REFERENCES = [f'Er sagt: "{target}".' for _, target in number_pairs(150, seed=0)]
_draw = random.Random(0)
HYPOTHESES = [
    " ".join(word for word in text.split() if _draw.random() < 0.85) for text in REFERENCES
]


def test_scores_and_signatures_equal_the_sacrebleu_commands(tmp_path):
    for name, lines in (("hyp", HYPOTHESES), ("ref", REFERENCES)):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    command = [sys.executable, "-m", "sacrebleu", "ref", "-i", "hyp", "-w", "6"]
    printed = subprocess.check_output([*command, "-m", "bleu", "chrf", "ter"], cwd=tmp_path)
    scores = score_translations(HYPOTHESES, REFERENCES)
    for ours, theirs in zip(scores.values(), json.loads(printed), strict=True):
        assert ours["value"] == pytest.approx(theirs["score"], abs=1e-6)
        assert ours["signature"] == theirs["signature"]


def test_the_interval_is_as_wide_as_sacrebleus():
    ours = score_translations(HYPOTHESES, REFERENCES)["bleu"]
    theirs = BLEU().corpus_score(HYPOTHESES, [REFERENCES], n_bootstrap=1000)
    assert ours["low"] < ours["value"] < ours["high"]
    assert (ours["high"] - ours["low"]) / 2 == pytest.approx(theirs._ci, rel=0.1)


def test_copying_the_source_is_scored_beside_the_model():
    scores = score_translations(HYPOTHESES, REFERENCES, sources=REFERENCES)
    assert scores["bleu"]["baselines"] == {"copying the source": pytest.approx(100)}


def test_a_missing_hypothesis_is_refused_with_both_counts():
    with pytest.raises(UserError, match="149 hypotheses for 150 references"):
        score_translations(HYPOTHESES[:-1], REFERENCES)


def test_nested_references_are_refused():
    with pytest.raises(UserError, match="one flat list"):
        score_translations(HYPOTHESES, [[reference] for reference in REFERENCES])


def test_a_language_is_named_by_three_letters_too_and_a_pair_is_refused():
    texts = ["我们在河边散步。"]
    for language in ("zho_Hans", "yue"):
        assert "tok:zh" in score_translations(texts, texts, language=language)["bleu"]["signature"]
    with pytest.raises(UserError, match="look like `zh`, but their language is given as `en-zh`"):
        score_translations(texts, texts, language="en-zh")


@pytest.mark.parametrize(("written", "used"), [({}, "ko-mecab"), ({"tokenize": "13a"}, "13a")])
def test_a_written_tokenizer_is_used(tmp_path, written, used):
    heard, said = "오늘 우리는 강가를 걸었고 집에 갔다", "오늘 우리는 강가를 걸었고 집으로 갔다"
    (tmp_path / "hyp").write_text(f"{heard}\n", encoding="utf-8")
    settings = TransformerSettings(score=written)
    ours = score_pairs([Pair("", said)], tmp_path, settings, {}, tmp_path)["bleu"]["value"]
    assert ours == pytest.approx(BLEU(tokenize=used).corpus_score([heard], [[said]]).score)


def test_thai_is_scored_by_characters_unless_it_is_segmented():
    heard, said = "วันนี้ อากาศ ดู มาก เลย", "วันนี้ อากาศ ดี มาก เลย"
    joined = [heard.replace(" ", "")], [said.replace(" ", "")]
    scores = score_translations(*joined)
    theirs = BLEU(tokenize="char").corpus_score(joined[0], [joined[1]]).score
    assert scores["bleu"]["value"] == pytest.approx(theirs)
    assert scores["ter"]["value"] == pytest.approx(100 / 19)
    assert "tok:char" in scores["ter"]["signature"]
    assert score_translations([heard], [said])["ter"]["value"] == 20
    with pytest.raises(UserError, match="segmented into words and the outputs are not"):
        score_translations(joined[0], [said])


def test_references_without_a_4gram_can_be_matched():
    texts = ["Haus", "rotes Haus"]
    bleu = score_translations(texts, texts)["bleu"]
    assert bleu["value"] == pytest.approx(100) and "eff:yes" in bleu["signature"]


def test_an_output_gets_its_references_encoding_of_a_letter():
    heard, said = "वह क\u093cलम से लिखता था", "वह \u0958लम से लिखता है"
    theirs = CHRF().corpus_score([heard.replace("क\u093c", "\u0958")], [[said]]).score
    assert score_translations([heard], [said])["chrf"]["value"] == pytest.approx(theirs)
