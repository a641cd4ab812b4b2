import json
import random
import subprocess
import sys

import pytest
from sacrebleu.metrics import BLEU

from seqmill.errors import UserError
from seqmill.scoring.translation import score_translations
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


def test_a_language_is_named_by_three_letters_too_and_a_pair_is_warned_of(caplog):
    texts = ["我们在河边散步。"]
    assert "tok:zh" in score_translations(texts, texts, language="zho_Hans")["bleu"]["signature"]
    assert "calls for" not in caplog.text
    score_translations(texts, texts, language="en-zh")
    assert "the script of the references calls for `zh`" in caplog.text
