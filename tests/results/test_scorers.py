"""Scores of different scorers are never compared, and never share a signature."""

import re
from contextlib import contextmanager
from unittest import mock

import pytest

from seqmill.errors import UserError
from tests.results.pretend import pretend_project, pretend_to_train, rows_of, trained
from tests.results.systems import speech_project, translation_project

REFUSAL = r"version:1\.0\.0.*cannot be compared.*-R score"
METRIC = """
import regex

def exact(outputs, items):
    return [float(output == item.target) for output, item in zip(outputs, items)]
"""
FAMILY = """
from seqmill.extend import with_interval
from seqmill.families.transformer import TransformerFamily
import numpy as np

class Mine(TransformerFamily):
    def score_outputs(self, items, decoded, settings, assets, out):
        return {"bleu": with_interval(np.ones((len(items), 1)), lambda total: total[0])}
"""


@pytest.fixture(autouse=True)
def pretend(monkeypatch):
    pretend_to_train(monkeypatch)


@contextmanager
def older_sacrebleu():
    with mock.patch("sacrebleu.metrics.base.__version__", "1.0.0"):
        yield


def two_systems(folder):
    return translation_project(folder, {"base": 0.3, "other": 0.1}, {"test": 20})


def test_two_versions_of_sacrebleu_are_kept_apart_until_all_is_scored_again(tmp_path):
    project = two_systems(tmp_path)
    with older_sacrebleu():
        project.run("base")
    assert "version:1.0.0" in project.command("compare")
    for arguments in (["compare", "--outside=out/other.test"], ["compare", "--by=length"]):
        with pytest.raises(UserError, match=REFUSAL):
            project.command(*arguments)

    project.run()
    assert len(re.findall("^ *experiment ", project.output, re.MULTILINE)) == 2
    assert "-R score" in project.output
    for arguments in (["compare"], ["compare", "base", "other"], ["diff", "base", "other"]):
        with pytest.raises(UserError, match=REFUSAL):
            project.command(*arguments)
    report = project.read("results/report.html")
    assert report.count('<table class="scores">') == 2 and "-R score" in report
    assert "badge verdict" not in report

    assert project.run(force=["score"]) == ["score", "score"]
    assert rows_of(project)["other"]["verdict"] == "better"
    assert "-R score" not in project.read("results/report.html") + project.output


def test_the_seeds_of_one_system_have_one_scorer(tmp_path):
    project = pretend_project(tmp_path, {"base": trained(seeds=[1])})
    with older_sacrebleu():
        project.run()
    project.base["sweep"]["train.seed"] = [1, 2]
    project.run()
    with pytest.raises(UserError, match=REFUSAL):
        project.command("compare")
    assert '<table class="scores">' not in project.read("results/report.html")


def test_two_metrics_with_one_name_are_not_compared(tmp_path):
    project = two_systems(tmp_path)
    for name, module in (("base", "ours"), ("other", "theirs")):
        project.write(f"{module}.py", METRIC.replace("==", "!=" if module == "theirs" else "=="))
        project.config["experiments"][name]["score"] = {"metrics": [f"{module}:exact"]}
    project.run()
    with pytest.raises(UserError, match="by `ours:exact` for `base`, and by `theirs:exact`"):
        project.command("compare", "--metric=exact")
    assert rows_of(project)["other"]["verdict"] == "better"
    assert project.read("results/report.html").count("badge verdict") == 3


def test_two_families_own_scorers_are_not_compared(tmp_path):
    project = two_systems(tmp_path)
    for name, module in (("base", "ours"), ("other", "mine")):
        project.write(f"{module}.py", FAMILY)
        project.config["experiments"][name]["family"] = f"{module}:Mine"
    project.run()
    with pytest.raises(UserError, match=r"by `mine:Mine\.score_outputs` for `other`"):
        project.command("compare")


def test_a_library_of_a_users_metric_has_one_version(tmp_path):
    project = two_systems(tmp_path)
    project.write("mine.py", METRIC)
    for experiment in project.config["experiments"].values():
        experiment["score"] = {"metrics": ["mine:exact"]}
    with mock.patch("seqmill.engine.store.scorer_libraries.version", return_value="0.1"):
        project.run("base")
    project.run()
    with pytest.raises(UserError, match=r"regex 0\.1 for `base`, and with regex 20"):
        project.command("compare", "--metric=exact")


def test_whispers_normalizer_has_one_version(tmp_path):
    pytest.importorskip("whisper_normalizer")
    project = speech_project(tmp_path)
    for experiment in project.config["experiments"].values():
        experiment["score"] = {"normalizer": "whisper-basic"}
    with mock.patch("seqmill.engine.steps.score.version", return_value="0.0.1"):
        project.run("perfect")
    project.run()
    with pytest.raises(UserError, match=r"whisper-normalizer 0\.0\.1 for `perfect`"):
        project.command("compare")
