"""Scores are comparable if task, items and scoring are the same, whichever family made them."""

import re

import pytest

from seqmill.errors import UserError
from tests.project import CHECKOUT, Project
from tests.results.pretend import rows_of
from tests.results.systems import speech_project, translation_project, write_lines
from tests.tree_lstm.tiny import opinions, write_trees

pytestmark = pytest.mark.usefixtures("few_resamples")

FAMILIES = """
from typing import Annotated

from seqmill import extend

class Whole(extend.Family):
    task, settings = extend.Recognition, extend.FamilySettings
    encoder = model = search = "mine:unused"
    lower_is_better = ("loss",)

class Encoder(extend.SpeechFamily):
    speech_encoder = "mine:unused"

class Dropping(extend.FamilySettings):
    text: Annotated[extend.Normalization, extend.Affects("score")] = extend.Normalization(
        drop_words=["ab"]
    )
    score: extend.ScoreNormalization = extend.ScoreNormalization()

class Bleu(extend.FamilySettings):
    score: extend.BleuSettings = extend.BleuSettings()

class OtherDefault(Whole):
    settings = Dropping

class Translator(Whole):
    task, settings = extend.Translation, Bleu

class Classifier(Whole):
    task = extend.Classification
"""


def score_by_each(project, like, families):
    """The outputs of the experiment `like` become those of each family. Returns the names."""
    project.write("mine.py", FAMILIES)
    experiments = project.config["experiments"]
    names = [re.sub(r"\W", "-", family) for family in families]
    for name, family in zip(names, families, strict=True):
        experiments[name] = experiments[like] | {"family": family}
    project.run()
    return names


def check_one_table(project, like, names):
    assert len(re.findall("^experiment ", project.output, re.MULTILINE)) == 1
    assert project.read("results/report.html").count('<table class="scores">') == 1
    rows = rows_of(project, *names, like)
    assert [rows[name]["difference"] for name in (*names[1:], like)] == [0] * len(names)


def test_recognisers(tmp_path):
    project = speech_project(tmp_path)
    families = ["mine:Whole", "mine:Encoder", "deepspeech2", "tdnn-lstm", "huggingface"]
    check_one_table(project, "noisy", score_by_each(project, "noisy", families))
    rows = rows_of(project, "mine-Whole", "perfect", "--outside=out/perfect")
    assert rows["perfect"]["verdict"] == rows["out/perfect"]["verdict"] == "better"

    # Neither job names a setting, as each has its family's default.
    [other] = score_by_each(project, "noisy", ["mine:OtherDefault"])
    assert project.scores(other)["test"]["wer"] != project.scores("noisy")["test"]["wer"]
    with pytest.raises(UserError, match="different `score` or `text`"):
        project.command("compare", "deepspeech2", other)


def test_translators(tmp_path):
    project = translation_project(tmp_path, {"base": 0.3}, {"train": 4, "test": 12})
    manual = (CHECKOUT / "docs/own-family.md").read_text(encoding="utf-8")
    blocks = re.findall("```python\n(.*?)```", manual, re.DOTALL)
    project.write("memory.py", next(each for each in blocks if "class MemoryFamily" in each))
    families = ["memory:MemoryFamily", "mine:Translator", "transformer", "huggingface"]
    check_one_table(project, "base", score_by_each(project, "base", families))

    project.base["score"] = {"lowercase": True}
    project.run()
    with pytest.raises(UserError, match="different `score` or `text`"):
        project.command("compare", "base", "memory-MemoryFamily")


def test_classifiers(tmp_path):
    trees = opinions(12, seed=2)
    sides = {"train": opinions(20, seed=1), "test": trees}
    splits = {name: write_trees(tmp_path, f"{name}.txt", each) for name, each in sides.items()}
    corpora = {"opinions": {"format": "trees", "splits": splits}}
    project = Project(tmp_path, {"corpora": corpora, "tracking": {"enabled": False}})
    outputs = {"test": write_lines(project, "guesses", ["2"] * len(trees))}
    project.config["experiments"] = {"base": {"corpus": "opinions", "outputs": outputs}}
    families = ["mine:Classifier", "tree-lstm", "huggingface"]
    check_one_table(project, "base", score_by_each(project, "base", families))
