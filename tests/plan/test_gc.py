import shutil

import pytest

from seqmill.engine.steps import STEPS
from seqmill.engine.store.locks import locked
from seqmill.errors import UserError
from tests import cheap as cheap_steps
from tests.cheap import cheap_project


def steps_of(project):
    return sorted(job.path.parent.name for job in project.jobs())


def test_it_deletes_only_when_told_and_only_what_is_unreached(done):
    kept = steps_of(done)
    done.config["experiments"]["wide"] = {"extends": "base", "decode": {"beam": 4}}
    done.run()
    assert "need every job" in done.command("gc")

    del done.config["experiments"]["wide"]
    done.run()
    listed = done.command("gc")
    assert "decode wide dev" in listed and "needs the 2 jobs above (" in listed and " kB" in listed
    assert len(steps_of(done)) == len(kept) + 2
    done.command("gc", "--delete")
    assert steps_of(done) == kept
    assert not (done.results / "experiments/wide/scores.json").exists()
    assert all(path.exists() for path in (done.results / "experiments").rglob("*"))
    assert done.run() == []


def test_a_config_that_cannot_be_planned_keeps_its_jobs(done):
    done.base["model"] = {"wdith": 1}
    assert "need every job" in done.command("gc", "--delete", "--forget-last-run")


def test_a_colleagues_jobs_stay_until_their_config_is_forgotten(done, tmp_path):
    colleague = cheap_project(tmp_path / "colleague")
    colleague.env = {
        "SEQMILL_RESULTS": str(done.results),
        "SEQMILL_SCRATCH": str(tmp_path / "s"),
    }
    corpus = colleague.config["corpora"]["tiny"]
    corpus["splits"]["test"] = {**corpus["splits"]["dev"], "target": "data/dev.en"}
    colleague.run()
    shutil.rmtree(colleague.folder)

    listed = done.command("gc", "--delete")
    assert "need every job" in listed and list(tmp_path.glob("s/**/out"))
    [their_id] = [line.split()[0] for line in listed.splitlines() if "not found" in line]
    with pytest.raises(UserError, match="no config has the id"):
        done.command("gc", "--forget", "12345678", "--delete")
    assert "needs the 4 jobs" in done.command("gc", "--forget", their_id, "--delete")
    assert not list(tmp_path.glob("s/**/out")) and their_id not in done.command("gc")


def test_a_running_job_and_what_it_reads_are_never_deleted(done):
    done.base["bpe"] = {"size": 80}
    with locked(done.jobs("train")[0].lock):
        done.command("gc", "--delete", "--forget-last-run")
    assert steps_of(done) == ["bpe", "encode", "encode", "parse", "parse", "train"]


def test_a_command_under_way_survives_an_edit_and_a_gc(done, monkeypatch):
    def train(task):
        done.base["bpe"] = {"size": 80}
        assert "Deleted 4 jobs" in done.command("gc", "--delete", "--forget-last-run")
        cheap_steps.train(task)

    done.base["train"]["seed"] = 3  # Once this has run, nothing reaches the first training.
    done.run()
    monkeypatch.setitem(vars(STEPS["train"]), "run", train)
    done.base["train"]["seed"] = 2
    assert done.run() == ["decode", "package", "score", "train"]


def test_a_result_that_a_config_names_by_its_path_is_reached(finished):
    origin = {"init_from": "results/experiments/base/model"}
    finished.config["experiments"] = {"tuned": {"corpus": "tiny", "train": origin}}
    finished.command("gc", "--delete", "--forget-last-run")
    assert not finished.jobs("train") and finished.weights()
