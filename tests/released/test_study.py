"""The project of `study.py`, as each release stored it, opens whole in every later one."""

import tarfile
from pathlib import Path

import pytest

from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.schedule import must_run
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import with_ancestors
from seqmill.files.atomic import read_json
from seqmill.results.mlflow.database import database_uri
from seqmill.results.mlflow.sync import sync
from tests.project import Project
from tests.released.test_released import unpacked
from tests.tracking import runs_of

HERE = Path(__file__).parent
PINNED = {
    f"{path.parent.name}, {name}": case
    for path in sorted(HERE.glob("*/hashes.json"))
    for name, case in read_json(path).items()
}


@pytest.fixture(params=sorted(HERE.glob("*/study.tar.xz")), ids=lambda path: path.parent.name)
def study(request, tmp_path):
    return unpacked(request.param, tmp_path / "project")


def plan_of(project):
    with project.entered():
        return Plan.read([], Path("results"))


def finished(project):
    return {job.address for job in project.jobs() if job.record()}


@pytest.mark.parametrize("name", PINNED)
def test_pretrained_experiments_and_users_steps_keep_their_hashes(tmp_path, name):
    project = Project(tmp_path, PINNED[name]["config"])
    for path, text in PINNED[name]["files"].items():
        project.write(path, text)
    jobs = plan_of(project).graph.jobs.values()
    assert sorted(job.address for job in jobs) == PINNED[name]["hashes"]


def test_only_the_interrupted_training_is_left_to_do(study):
    with study.entered():
        plan = Plan.read([], Path("results"))
        wanted = plan.jobs_of(name for name in plan.checked.targets if name != "interrupted")
        assert {job.address for job in with_ancestors(wanted)} <= finished(study)
        # A correction may redo a cheap job, but never a training or a user's step.
        redone = must_run(wanted, set(), Freshness(plan.results))
    assert not [job.label for job in redone if job.step in ("train", "step")]
    lines = study.command("status").splitlines()
    [waiting] = (line for line in lines if " train " in line)
    assert "train interrupted" in waiting and "changed" not in study.notices


def test_gc_keeps_every_result_and_the_checkpoint(study):
    before, checkpoints = finished(study), set(study.results.glob("store/train/*/work/*"))
    study.command("gc", "--delete")
    assert finished(study) == before
    assert checkpoints and all(path.exists() for path in checkpoints)


def test_the_interrupted_training_resumes_and_the_scores_stay(study):
    study.config["tracking"] = {"enabled": False}
    computed = study.run()
    assert computed.count("train") == 1 and "step" not in computed
    assert "resuming after update 14" in study.output
    for name, expected in study.expected.items():
        scores = study.scores(name)
        for split, metrics in expected["scores"].items():
            for metric, stored in metrics.items():
                if isinstance(stored, dict) and "value" in stored:
                    assert scores[split][metric]["value"] == stored["value"], (name, metric)

    pipelines = plan_of(study).pipelines
    resumed, whole = (
        read_json(study.results / "store" / pipelines[name].weights.address / "out/training.json")
        for name in ("interrupted", "gated")
    )
    assert resumed["updates"] == whole["updates"]
    # Another processor rounds differently.
    losses = [[epoch["dev"]["loss"] for epoch in each["epochs"]] for each in (resumed, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


def test_every_model_predicts_as_it_did(study):
    for name, expected in study.expected.items():
        found = study.command("predict", name, stdin=expected["inputs"])
        assert found == expected["outputs"], name


def test_its_bundle_predicts_and_plans_the_same_training(study, tmp_path):
    with tarfile.open(study.folder / "gated.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    bundle, expected = Project(tmp_path / "gated", None), study.expected["gated"]
    found = bundle.command("predict", "experiments/gated/model", stdin=expected["inputs"])
    assert found == expected["outputs"]
    (bundle.folder / "data").symlink_to(study.folder / "data")
    assert plan_of(bundle).pipelines["gated"].weights.address in finished(study)


def test_its_runs_open_and_serve_their_models(study):
    import mlflow.pyfunc

    study.env["MLFLOW_TRACKING_URI"] = database_uri(study.results)
    before = {run.info.run_id for run in runs_of(study)}
    with study.entered():
        assert sync(study.results) == {}
        runs = {run.info.run_name: run for run in runs_of(study)}
        assert {run.info.run_id for run in runs.values()} == before
        assert runs.pop("interrupted").info.status == "KILLED"
        assert {run.info.status for run in runs.values()} == {"FINISHED"}
        for name in ("gated", "memory"):
            run, expected = runs[name], study.expected[name]
            assert run.data.metrics["dev/chrf"] == expected["scores"]["dev"]["chrf"]["value"]
            model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
            outputs = model.predict(expected["inputs"].splitlines())
            assert outputs == expected["outputs"].splitlines()
