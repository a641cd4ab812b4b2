import os
import shutil
from pathlib import Path

import pytest

import seqmill
from seqmill.errors import UserError
from seqmill.results.mlflow.artifacts import RunArtifacts
from seqmill.results.mlflow.database import database_uri, query
from seqmill.results.mlflow.runs import store_id
from tests.brake import Brake
from tests.project import wait_until
from tests.tracking import client_of, curve, free_port, runs_of, serving

pytestmark = pytest.mark.usefixtures("preloaded")


def test_a_run_holds_settings_curves_scores_and_files_wherever_the_results_move(finished, tmp_path):
    finished.config["tracking"] = {}
    assert finished.computed_by("all") == []
    assert "seqmill ui" in finished.output

    moved = finished.copy_to(tmp_path / "moved")
    shutil.rmtree(finished.folder)
    moved.base["sweep"] = {"score.lowercase": [True]}
    moved.run()
    runs = {run.info.run_name: run for run in runs_of(moved)}
    assert runs.keys() == {"base", "base/score.lowercase=true"}
    assert runs["base/score.lowercase=true"].data.tags["sweep.score.lowercase"] == "true"

    for run in runs.values():
        assert run.info.status == "FINISHED"
        assert run.data.tags["seqmill.train_hash"] == moved.jobs("train")[0].path.name
        assert (run.data.params["model.width"], run.data.params["decode.beam"]) == ("32", "2")
        assert {"dropout", "learning_rate", "dev/bleu_low"} <= run.data.metrics.keys()
        assert len(curve(moved, run, "dev/loss")) == 4
        files = Path(client_of(moved).download_artifacts(run.info.run_id, ""))
        assert files.is_relative_to(moved.results)
        sources = (moved.folder / "data/dev.en").read_text(encoding="utf-8").splitlines()
        output = (files / "outputs/dev/hyp").read_text(encoding="utf-8").splitlines()
        assert seqmill.load(files / "model").predict(sources, beam=2) == output
    scores = moved.scores("base/score.lowercase=true")["dev"]
    assert runs["base/score.lowercase=true"].data.metrics["dev/chrf"] == scores["chrf"]["value"]


def test_a_forced_training_replaces_its_run_and_a_lost_database_is_rebuilt(finished, tmp_path):
    finished.config["tracking"] = {}
    finished.run()
    (first,) = runs_of(finished)
    # Later releases find a stored run, and tell whose it is, by these very names.
    assert first.data.tags["seqmill.store"] == store_id(finished.results)
    assert {"seqmill.variant", "seqmill.attempt"} <= first.data.tags.keys()
    finished.run(force=["train"])
    (second,) = runs_of(finished)
    assert second.info.run_id != first.info.run_id
    models = client_of(finished).search_logged_models([second.info.experiment_id])
    assert [model.source_run_id for model in models] == [second.info.run_id]

    lost = finished.copy_to(tmp_path / "lost")
    (lost.results / "mlflow.db").unlink()
    assert lost.run() == []
    (rebuilt,) = runs_of(lost)
    assert (rebuilt.data.metrics, rebuilt.data.params) == (second.data.metrics, second.data.params)


@pytest.mark.slow
def test_metrics_arrive_live_and_once_although_the_server_stops(finished, tmp_path):
    host, port = finished.copy_to(tmp_path / "host"), free_port()
    host.config["tracking"] = {}
    host.run()

    finished.config["tracking"] = {"uri": f"http://127.0.0.1:{port}", "every": "0.5s"}
    finished.config["experiments"] = {"base": {**finished.base, "revision": "live"}}
    finished.base["train"]["log_every"] = 1
    brake = Brake(finished)

    def live_runs():
        return [run for run in runs_of(finished) if run.data.params.get("revision") == "live"]

    def steps():
        return [step for run in live_runs() for step, _ in curve(finished, run, "train/loss")]

    with serving(host, port):
        brake.set(7)
        training = finished.start("snakemake", "--cores", 1, "all")
        brake.wait(training)
        wait_until(lambda: len(steps()) == 7, "the first steps are in MLflow")
        assert live_runs()[0].info.status == "RUNNING"
    brake.release()
    assert "did not take the latest results" in finished.finish(training)
    assert finished.scores()

    with serving(host, port):
        assert finished.run() == []
        (run,) = live_runs()
        assert run.info.status == "FINISHED"
        assert len(steps()) > 40
        assert steps() == [*range(1, len(steps()) + 1)]

        # A colleague who trains the same variant adds a run, and replaces only their own.
        colleague = finished.copy_to(tmp_path / "colleague")
        for _ in range(2):
            colleague.run(force=["train"])
            assert len(live_runs()) == 2 and run.info.run_id in [
                each.info.run_id for each in live_runs()
            ]


def test_a_slow_upload_gets_time_and_a_failed_one_holds_up_no_other_run(finished, monkeypatch):
    finished.config["tracking"] = {}
    finished.base["sweep"] = {"score.lowercase": [False, True]}
    send, limits = RunArtifacts.send_model, []

    def first_times_out(artifacts, folder):
        assert all("dev/bleu" in run.data.metrics for run in runs_of(finished))
        limits.append((len(runs_of(finished)), int(os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"])))
        if len(limits) == 1:
            raise TimeoutError
        send(artifacts, folder)

    monkeypatch.setattr(RunArtifacts, "send_model", first_times_out)
    finished.run()
    assert limits == [(2, 1800)] * 2 and "did not take the latest results" in finished.output
    finished.run()
    assert len(limits) == 3
    assert all("seqmill.digest.model" in run.data.tags for run in runs_of(finished))


def test_a_deleted_experiment_stays_deleted_with_its_runs(finished):
    finished.config["tracking"] = {}
    finished.run()
    (old,) = runs_of(finished)
    client_of(finished).delete_experiment(old.info.experiment_id)
    finished.config["experiments"]["new"] = {"extends": "base"}
    for synced in finished.results.glob("tracking/**/synced.json"):
        synced.unlink()
    finished.run()
    (new,) = runs_of(finished)
    experiment = client_of(finished).get_experiment(new.info.experiment_id)
    assert (new.info.run_name, experiment.name) == ("new", "transformer (2)")


def test_the_database_of_an_older_mlflow_is_migrated(finished):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    finished.config["tracking"] = {}
    finished.run()
    command.downgrade(_get_alembic_config(database_uri(finished.results)), "-1")
    before = query(finished.results, "SELECT * FROM alembic_version")
    finished.config["experiments"]["new"] = {"extends": "base"}
    finished.run()
    assert query(finished.results, "SELECT * FROM alembic_version") != before
    assert len(runs_of(finished)) == 2 and "warning" not in finished.output


@pytest.mark.parametrize("uri", ["file:///lab/mlruns", "mlruns"])
def test_a_plain_folder_is_refused_as_a_tracking_store(finished, uri):
    finished.config["tracking"] = {"uri": uri}
    with pytest.raises(UserError, match=r"tracking\.uri: .*sqlite:"):
        finished.run()
