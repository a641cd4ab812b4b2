"""The weights of a language model are tuned on dev for the very model that decodes."""

import json
import math
import shutil
from dataclasses import replace
from operator import itemgetter

import pytest

import seqmill
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.old_formats.corrections import suspected_fault
from seqmill.engine.store.record import write_record
from seqmill.engine.trained.folder import ModelFolder
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from seqmill.search.tuning import Grid, scaled, shifted
from tests.ideas.helpers import lines
from tests.project import Project
from tests.sounds import write_manifest
from tests.store.test_corrections import OLD, stored

GRIDS = {
    "deepspeech2": {"alphas": [0.25, 2], "betas": [0, 4], "beam": 8},
    "tdnn-lstm": {"lm_weights": [0.1, 1, 5]},
}


@pytest.fixture(scope="module", params=GRIDS)
def project(request, tmp_path_factory):
    """A half-trained model, its first epoch, and what can be made of the two."""
    project = Project.create(tmp_path_factory.mktemp("speech"), request.param)
    project.base.update(tuning=GRIDS[request.param], decode={"beam": 8})
    project.base.pop("augment", None)
    project.base["train"]["epochs"] = 3
    project.config["experiments"] |= {
        "early": {"models": ["base@1"]},
        "mean": {"models": ["base@2", "base"], "combine": "weights"},
        "other": {"extends": "base", "language_model": {"order": 2}, "train": {"max_updates": 3}},
        "ab": {"models": ["base", "other"]},
        "ba": {"models": ["other", "base"]},
    }
    project.run()
    return project


def model(project, name):
    return project.results / "experiments" / name / "model"


def tuned(project, name):
    return read_json(ModelFolder.open(model(project, name)).assets["tuning"] / "tuned.json")


def outputs(project, name):
    return lines(project.results / "experiments" / name / "dev.hyp")


def test_each_model_reaches_on_dev_what_its_own_tuning_found(project):
    assert tuned(project, "early")["trials"] != tuned(project, "base")["trials"]
    for name in ("early", "mean", "ab"):
        found = tuned(project, name)
        lowest = min(each["wer"] for each in (*found["trials"], found.get("greedy", found)))
        assert project.scores(name)["dev"]["wer"]["value"] == pytest.approx(lowest)


def test_the_order_of_the_members_does_not_matter(project):
    assert tuned(project, "ab") == tuned(project, "ba")
    assert outputs(project, "ab") == outputs(project, "ba")


def test_model_folders_are_tuned_on_the_corpus_unless_they_are_tuned_already(project, tmp_path):
    project = project.copy_to(tmp_path)
    for name in ("ab", "base", "early"):
        shutil.copytree(model(project, name), tmp_path / "folders" / name)
    tiny = project.config["corpora"]["tiny"]
    project.config["corpora"]["tests"] = tiny | {"splits": {"test": tiny["splits"]["dev"]}}
    pair = {"models": ["folders/early", "folders/base"], "corpus": "tests"}
    project.config["experiments"] |= {
        "pair": pair,
        "whole": {"models": ["folders/ab"], "corpus": "tests"},
        "named": {"models": ["base@1", "base"], "corpus": "tests"},
    }
    with pytest.raises(UserError, match="`tests` has no split `dev`"):
        project.run()
    pair["corpus"] = "tiny"
    project.run("pair", "whole", "named")
    assert tuned(project, "pair") == tuned(project, "named") != tuned(project, "early")
    assert lines(project.results / "experiments/whole/test.hyp") == outputs(project, "ab")


def test_a_training_from_an_epoch_does_not_depend_on_its_tuning(project):
    config = json.loads(json.dumps(project.config))
    config["experiments"]["tuned"] = {"train": {"init_from": "early"}}
    with project.entered():
        initial = Plan(config, project.results).pipelines["tuned"].weights.inputs["initial"]
    assert initial.inputs.keys() == {"model:0", "training:0"}


def test_a_tuned_ensemble_has_the_overlap_of_its_members(project):
    assert project.scores("ab")["dev"]["overlap"] == project.scores("base")["dev"]["overlap"]


def test_a_language_model_that_does_harm_is_not_used(tmp_path):
    project = Project.create(tmp_path, "deepspeech2")
    write_manifest(tmp_path, "dev", ["dca ab", "acb", "bd ca", "cb"])  # Words that it lacks.
    project.base.update(tuning=GRIDS["deepspeech2"], augment=[], decode={"nbest": 2})
    project.config["experiments"] |= {
        "greedy": {"extends": "base", "decode": {"beam": 1, "nbest": None}},
        "forced": {"extends": "base", "decode": {"alpha": 1}},
    }
    project.run()
    assert outputs(project, "base") == outputs(project, "greedy") != outputs(project, "forced")
    with pytest.raises(UserError, match=r"`beam` has no effect.*did harm on dev"):
        seqmill.load(model(project, "base")).predict([], beam=8)

    for job in project.jobs():  # As if release 0.2.0 had made them.
        write_record(job.path, replace(job.record(), corrections=1))
    assert project.run() == ["decode"]


@pytest.mark.parametrize(
    ("errors", "best", "grows"),
    [
        (lambda a, b: abs(a - 4.5) + abs(b + 3), {"a": 4.5, "b": -3}, True),
        (lambda a, b: abs(a - 1) + abs(b), {"a": 1, "b": 0}, False),
        (lambda a, b: abs(a - 2) + abs(b), {"a": 2, "b": 0}, False),
        (lambda a, b: 0, {"a": 0.5, "b": -1}, False),
    ],
)
def test_a_grid_grows_while_its_edge_is_best(errors, best, grows):
    def evaluate(trials):
        return [trial | {"wer": errors(**trial)} for trial in trials]

    grid, by_errors = {"a": [0.5, 1, 2], "b": [-1, 0, 1]}, itemgetter("wer")
    trials = Grid(grid, {"a": scaled, "b": shifted}, by_errors).search(evaluate)
    assert min(trials, key=by_errors) == best | {"wer": 0}
    assert len(trials) == len({(trial["a"], trial["b"]) for trial in trials})
    assert (len(trials) > 9) == grows


def test_the_default_grid_grows_and_a_listed_one_does_not(project):
    trained, listed = seqmill.load(model(project, "base")), GRIDS[project.base["family"]]
    section = type(trained.folder.settings().tuning)
    grids = [trained.search({}).start_tuning(section(**keys)) for keys in ({}, listed)]
    weights = set(trained.folder.family.method.weights)
    assert [set(grid.extensions) for grid in grids] == [weights, set()]
    assert len(tuned(project, "base")["trials"]) == math.prod(map(len, grids[1].values.values()))


def test_a_weight_of_zero_at_the_edge_is_tried_once():
    grid = Grid({"a": [0, 1]}, {"a": scaled}, itemgetter("a"))
    tried = []
    grid.search(lambda trials: tried.extend(trials) or trials)
    assert tried == [{"a": 0}, {"a": 1}]


@pytest.mark.parametrize(
    ("rates", "listed", "is_trained_on", "is_redone"),
    [
        ([9, 8, 7], {}, False, True),
        ([9, 7, 8], {}, False, False),
        ([9, 7, 7], {}, False, False),
        ([9, 8, 7], {"tuning": {"lm_weights": [0.5, 1, 2]}}, False, False),
        ([9, 8, 7], {}, True, False),
    ],
)
def test_an_old_tuning_that_stopped_at_an_edge_is_redone(
    tmp_path, rates, listed, is_trained_on, is_redone
):
    trials = [{"lm_weight": w, "wer": wer} for w, wer in zip([0.5, 1, 2], rates, strict=True)]
    found = json.dumps(min(trials, key=itemgetter("wer")) | {"trials": trials})
    settings = {"kind": "graph-tuning", "settings": listed}
    tuning, folder = stored(tmp_path, "prepare", settings, {"tuned.json": found})
    if is_trained_on:
        package, _ = stored(tmp_path, "package", {}, {}, **{"asset:tuning": tuning})
        epoch, _ = stored(tmp_path, "package", {}, {}, **{"model:0": package})
        stored(tmp_path, "train", {}, {}, initial=epoch)
    assert bool(suspected_fault(folder, replace(OLD, corrections=1))) == is_redone
