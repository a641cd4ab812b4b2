"""What the families must do for scoring to be right."""

import json
from pkgutil import resolve_name

import numpy as np
import pytest

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.text.settings import UnitsJob
from seqmill.data.text.units import Units, learn_units
from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError
from seqmill.families import find_family
from seqmill.families.speech import SpeechSettings
from seqmill.scoring.nist import ctm_lines
from seqmill.search.ctc.words import words_of


def test_writing_13a_retrains_no_model_that_is_selected_by_bleu(project):
    project.base["train"]["select_by"] = "bleu"
    addresses = []
    for tokenize in ("auto", "13a", "intl"):
        project.base["score"] = {"tokenize": tokenize}
        with project.entered():
            addresses.append(Plan(project.config, project.results).pipelines["base"].weights.hash)
    assert addresses[0] == addresses[1] != addresses[2]


def test_systems_compare_by_the_tokenizer_that_they_used(tmp_path):
    def way(used, **score):
        scores = {"bleu": {"signature": f"nrefs:1|tok:{used}|smooth:exp"}}
        (tmp_path / "scores.json").write_text(json.dumps(scores), encoding="utf-8")
        return find_family("transformer").task.way_of_scoring({"score": score}, tmp_path)

    assert way("13a") == way("13a", tokenize="13a") != way("zh")


@pytest.mark.parametrize("family", ["deepspeech2", "tdnn-lstm"])
def test_no_recogniser_trains_on_misspelt_turkish(family):
    settings = SpeechSettings(text={"case": "lower"})
    with pytest.raises(UserError, match="`language: tr`"):
        find_family(family).task.check_training_items([Utterance("a", "Işık")], settings, {})


def test_a_model_in_training_is_not_refused_its_digits():
    score = resolve_name(find_family("deepspeech2").task.quick_scorer)
    assert score(["at 5"], [Utterance("a", "at five")], SpeechSettings())["wer"] == 50


def test_a_ctc_path_times_each_letter_of_a_phrase(tmp_path):
    clip = Utterance("u", "我们散步", recording="r", duration_s=8)
    learn_units(UnitsJob(), {"parsed.train": [clip]}, tmp_path)
    units = Units.open(tmp_path)
    path = np.array([[*units.names, "-"].index(name) for name in "-我我们--散步"])
    [word] = words_of(path, np.zeros((len(path), len(units) + 1)), units)
    assert word.text == clip.text
    assert [line.split()[2:5] for line in ctm_lines(clip, [word]).splitlines()] == [
        ["1.000", "2.000", "我"],
        ["3.000", "1.000", "们"],
        ["6.000", "1.000", "散"],
        ["7.000", "1.000", "步"],
    ]
