"""Experiments with `models` or `outputs`, own metrics, labels and inherited sweeps."""

import copy
import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import seqmill
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import with_ancestors
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from tests.ideas.helpers import lines
from tests.project import Project, command, run_in_process
from tests.tiny import number_pairs, tiny_config, write_pairs
from tests.tracking import runs_of

LENGTH, BREVITY = "tests.ideas.parts:length", "tests.ideas.parts:Brevity"


def save(config):
    Path("config").mkdir(exist_ok=True)
    Path("config/config.yaml").write_text(json.dumps(config), encoding="utf-8")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A finished project with one training, which has saved its epochs."""
    folder = tmp_path_factory.mktemp("trained")
    config = tiny_config(folder)
    config["experiments"]["base"]["train"] |= {"epochs": 3, "save_epochs": "all"}
    out, plan = run_in_process(folder, config)
    shutil.copytree(out(plan.pipelines["base"].model), folder / "paper")
    news = write_pairs(folder, "news", number_pairs(9, seed=5))
    config["corpora"]["news"] = {"format": "parallel-text", "splits": {"test": news}}
    return folder, config


@pytest.fixture
def config(trained, here):
    shutil.copytree(trained[0], here, symlinks=True, dirs_exist_ok=True)
    return copy.deepcopy(trained[1])


def steps_to_run(config):
    plan = Plan(config, Path("results"))
    store, jobs = Freshness(plan.results), with_ancestors(plan.jobs_of(["all"]))
    return {job.step for job in jobs if not store.is_fresh(job.address)}


def run(config):
    save(config)
    out, plan = run_in_process(Path.cwd(), config)
    return out, plan.pipelines


def compared(*arguments):
    printed = command("compare", *arguments, "--test=items", "--format=json")
    [comparison] = json.loads(printed)["comparisons"]
    return {row["name"]: row for row in comparison["rows"]}


@pytest.mark.parametrize(
    ("experiment", "steps"),
    [
        ({"extends": "base", "score": {"metrics": [LENGTH]}}, "score"),
        ({"extends": "base", "label": "Mine", "train": {"save_epochs": [1]}}, ""),
        ({"models": ["base"]}, ""),
        ({"models": ["base", "base@1"]}, "package decode score"),
        ({"models": ["base@2"]}, "package decode score"),
        ({"models": ["base@2", "base@3"], "combine": "weights"}, "package decode score"),
        ({"models": ["base"], "corpus": "news"}, "parse encode decode score"),
        ({"models": ["paper"], "corpus": "news"}, "parse prepare package encode decode score"),
        ({"corpus": "news", "outputs": {"test": "data/news.de"}}, "parse prepare score"),
    ],
)
def test_these_train_nothing(config, experiment, steps):
    config["experiments"]["new"] = experiment
    assert steps_to_run(config) == set(steps.split())


def test_epochs_and_their_average_become_model_folders(config):
    config["experiments"] |= {
        "each": {"sweep": {"models": [["base@1"], ["base@2"]]}},
        "mean": {"models": ["each"], "combine": "weights"},
        "tuned": {"train": {"init_from": "mean", "epochs": 1, "max_updates": 1}},
    }
    out, pipelines = run(config)
    _, first, second, mean, tuned = (
        load_file(out(each.model) / "model.safetensors") for each in pipelines.values()
    )
    assert not torch.equal(first["output_table"], second["output_table"])
    torch.testing.assert_close(mean, {name: (first[name] + second[name]) / 2 for name in first})
    torch.testing.assert_close(tuned, mean, atol=0.011, rtol=0)


def test_a_changed_layer_is_scored_without_training(config):
    same = {"layer": "*.norm", "by": "tests.ideas.parts:Scaled", "params": {"start": 1.0}}
    train = {"init_from": "base", "epochs": 0}
    config["experiments"]["changed"] = {"train": train, "model": {"replace": {"same": same}}}
    out, pipelines = run(config)
    base, changed = (lines(out(each.decoded["dev"]) / "hyp") for each in pipelines.values())
    assert changed == base


def test_an_early_epoch_of_a_continued_training_is_saved_by_the_first(here):
    config = tiny_config(here)
    config["experiments"]["base"]["train"] |= {"epochs": 2, "keep": "last"}
    config["experiments"] |= {
        "longer": {"train": {"continue_from": "base", "epochs": 3}},
        "early": {"models": ["longer@1"]},
    }
    out, plan = run_in_process(here, config, ("package",))
    first = out(plan.pipelines["base"].weights) / "epochs/1.safetensors"
    early = out(plan.pipelines["early"].model) / "model.safetensors"
    assert early.read_bytes() == first.read_bytes()


def test_a_model_folder_and_outputs_are_compared_on_a_corpus_of_test_sets(config):
    config["experiments"] |= {
        "ours": {"models": ["base"], "corpus": "news", "label": "Our *system*"},
        "folder": {"models": ["paper", "base"], "corpus": "news", "decode": {"beam": 2}},
        "theirs": {"corpus": "news", "outputs": {"test": "data/news.de"}},
    }
    project = Project(Path.cwd(), config | {"tracking": {}})
    assert "train" not in project.run()
    runs = {each.info.run_name: each for each in runs_of(project)}
    assert {each.info.status for each in runs.values()} == {"FINISHED"}
    assert runs["theirs"].data.metrics["test/bleu"] == pytest.approx(100)
    assert runs["folder"].data.params["models"] == "paper, base"
    assert "theirs" in project.command("status")

    out, pipelines = run(config)
    ours, folder = (lines(out(pipelines[n].decoded["test"]) / "hyp") for n in ("ours", "folder"))
    assert ours == folder
    ensemble = seqmill.load(out(pipelines["folder"].model))
    assert ensemble.predict(lines(Path("data/news.en")), beam=2) == ours
    scores = {
        n: read_json(out(pipelines[n].scored["test"]) / "scores.json") for n in ("ours", "folder")
    }
    assert scores["folder"]["overlap"] == scores["ours"]["overlap"]

    rows = compared("ours", "folder", "theirs")
    assert [row["verdict"] for row in rows.values()] == ["baseline", "not significant", "better"]
    assert rows["folder"]["settings"] == {"models": "paper, base", "combine": "probabilities"}
    assert rows["theirs"]["scores"]["bleu"]["value"] == pytest.approx(100)
    assert r"| Our \*system\* |" in command("compare", "ours", "theirs", "--format", "markdown")
    assert "Our *system*" in project.read("results/report.html")
    assert project.command("predict", "folder", "data/news.en").splitlines() == ours


def test_systems_with_different_metrics_compare_on_those_they_share(config):
    Path("short.txt").write_text("ja\n" * 12, encoding="utf-8")
    config["experiments"]["base"]["score"] = {"metrics": [LENGTH, BREVITY]}
    config["steps"] = {"copy": {"command": ["cp", "short.txt", "{out}"]}}
    config["experiments"] |= {
        "short": {"extends": "base", "outputs": {"dev": {"step": "copy", "output": "short.txt"}}},
        "plain": {"extends": "base", "score": {"metrics": []}},
    }
    run(config)
    assert compared().keys() == {"base", "short", "plain"}
    assert compared("--metric", "length")["short"]["verdict"] == "worse"
    assert compared("--metric", "Brevity")["short"]["verdict"] == "better"
    outside = compared("base", "--metric", "Brevity", "--outside", "short.txt")["short.txt"]
    assert (outside["verdict"], outside["scores"]["Brevity"]["value"]) == ("better", 2)
    with pytest.raises(UserError, match="no metric `length` for plain"):
        compared("base", "plain", "--metric", "length")


def test_an_edit_to_a_metric_scores_again(config):
    config["experiments"]["base"]["score"] = {"metrics": ["mine:one"]}
    Path("mine.py").write_text("def one(o, i):\n    return [1] * len(i)\n", encoding="utf-8")
    run(config)
    assert steps_to_run(config) == set()
    Path("mine.py").write_text("def one(o, i):\n    return [10] * len(i)\n", encoding="utf-8")
    assert steps_to_run(config) == {"score"}


OTHERS = {
    "wide": {"extends": "base", "model": {"width": 64}},
    "coarse": {"extends": "base", "bpe": {"size": 60}},
    "both": {"models": ["base", "wide"]},
    "theirs": {"corpus": "news", "outputs": {"test": "data/news.de"}},
}


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"models": ["base", "coarse"]}, "`base` and `coarse` differ in their `bpe`"),
        ({"models": ["base", "wide"], "combine": "weights"}, "`model.width`: 32 and 64"),
        ({"models": ["base"], "combine": "weights"}, "needs two or more"),
        ({"models": ["bsae"]}, "neither an experiment nor a folder. Did you mean `base`"),
        ({"models": ["base@9"]}, "epochs 1 to 3, and no epoch 9"),
        ({"models": ["base@0"]}, "no epoch 0"),
        ({"models": ["paper@1"], "corpus": "news"}, "holds no epochs"),
        ({"models": ["paper"]}, "corpus: this key is required"),
        ({"models": ["both@1"]}, "trains nothing, so it has no epochs"),
        ({"models": ["theirs"]}, "has `outputs`, and no model"),
        ({"models": ["new"]}, "new -> new goes in a circle"),
        ({"models": []}, "at least 1 item"),
        ({"models": ["base"], "train": {"epochs": 2}}, "`train` has no effect with `models`"),
        ({"models": ["base"], "outputs": {"dev": "data/dev.de"}}, "only one of"),
        ({"corpus": "news", "outputs": {"tset": "data/news.de"}}, "Did you mean `test`"),
        ({"extends": "theirs", "decode": {"beam": 1}}, "`decode` has no effect with `outputs`"),
        ({"train": {"init_from": "both"}}, "is an ensemble"),
        ({"extends": "base", "corpus": "news"}, "`news` needs a split `train`"),
        ({"extends": "base", "train": {"select_by": "blue"}}, "Did you mean `bleu`"),
        ({"extends": "base", "train": {"select_items": 5}}, "no effect with `select_by: loss`"),
        (
            {"extends": "base", "train": {"select_by": "bleu", "select_decode": {"baem": 2}}},
            "select_decode.*Did you mean `beam`",
        ),
        (
            {"train": {"continue_from": "base", "epochs": 5, "select_by": "bleu"}},
            "`train.select_by` cannot change",
        ),
        ({"extends": "base", "score": {"metrics": ["exact"]}}, "named as `module:name`"),
        ({"extends": "base", "score": {"metrics": ["nowhere:exact"]}}, "no module `nowhere`"),
        ({"extends": "base", "score": {"metrics": ["json:bleu"]}}, "already a score called `bleu`"),
    ],
)
def test_faults_are_found_before_any_job_starts(trained, experiment, message):
    folder, config = trained
    experiments = config["experiments"] | OTHERS | {"new": experiment}
    with chdir(folder), pytest.raises(UserError, match=f"experiments.new.*{message}"):
        Plan(config | {"experiments": experiments}, folder / "results")


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("deepspeech2", {"model": {"convolutions": [{"stride": [2, 1]}]}}, "strides in time"),
        ("deepspeech2", {"features": {"mel_bins": 20}}, "`features.mel_bins`: 12 and 20"),
        ("tdnn-lstm", {"model": {"subsampling": 1}}, "`model.subsampling`: 3 and 1"),
        ("tdnn-lstm", {"objective": {"kind": "ctc"}}, "differ in their `graphs`"),
        ("tdnn-lstm", {"family": "deepspeech2", "extends": None}, "of the family `deepspeech2`"),
    ],
)
def test_recognisers_must_give_the_same_frames_and_units(here, family, change, message):
    config = tiny_config(here, family)
    other = {"extends": "base", "corpus": "tiny", **change}
    config["experiments"] |= {"other": other, "both": {"models": ["base", "other"]}}
    with pytest.raises(UserError, match=message):
        Plan(config, here)


def test_a_sweep_is_inherited_on_request(here):
    config = tiny_config(here)
    config["experiments"]["base"] |= {"sweep": {"train.seed": [1, 2]}, "label": "Base"}
    beams = {"extends": "base", "sweep": {"decode.beam": [1, 3]}}
    config["experiments"] |= {
        "beams": beams | {"inherit_sweep": True},
        "one-seed": {"extends": "beams", "inherit_sweep": True, "train": {"seed": 2}},
        "silent": beams,
        "meant": beams | {"inherit_sweep": False},
        "all-seeds": {"models": ["base@2"]},
    }
    plan = Plan(config, here)
    assert [each.variant.swept for each in plan.of_targets(["beams"])] == [
        {"train.seed": seed, "decode.beam": beam} for seed in (1, 2) for beam in (1, 3)
    ]
    assert [list(each.variant.swept) for each in plan.of_targets(["one-seed"])] == [
        ["decode.beam"]
    ] * 2
    trainings = [job for job in plan.graph.jobs.values() if job.step == "train"]
    assert [job.options["save_epochs"] for job in trainings] == [[2], [2]]
    assert {each.variant.keys.label for each in plan.pipelines.values()} == {"Base", None}
    assert plan.of_targets(["beams"])[0].variant.keys.label is None
    [warning] = plan.warnings()
    assert warning.startswith("experiments.silent: `base` sweeps train.seed")
