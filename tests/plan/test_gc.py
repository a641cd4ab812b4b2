import os
import shutil

import pytest

from seqmill.errors import UserError
from seqmill.store.locks import locked
from tests.brake import Brake
from tests.project import Project


def steps_of(project):
    return sorted(job.path.parent.name for job in project.jobs())


def test_it_deletes_only_when_told_and_only_what_is_unreached(finished):
    kept = steps_of(finished)
    finished.config["experiments"]["wide"] = {"extends": "base", "decode": {"beam": 4}}
    finished.snakemake()
    assert "They reach every job" in finished.command("gc")

    del finished.config["experiments"]["wide"]
    listed = finished.command("gc")
    assert "decode wide dev" in listed and "these 2 jobs, of " in listed and " kB" in listed
    assert len(steps_of(finished)) == len(kept) + 2
    finished.command("gc", "--delete")
    assert steps_of(finished) == kept
    assert not (finished.results / "experiments/wide/scores.json").exists()
    assert all(path.exists() for path in (finished.results / "experiments").rglob("*"))
    assert finished.computed_by("all") == []


def test_a_config_that_cannot_be_planned_keeps_its_jobs(finished):
    finished.base["model"] = {"wdith": 1}
    assert "They reach every job" in finished.command("gc", "--delete")


def test_a_colleagues_jobs_stay_until_their_config_is_forgotten(finished, tmp_path):
    colleague = Project.create(tmp_path / "colleague")
    colleague.env = {
        "SEQMILL_RESULTS": str(finished.results),
        "SEQMILL_SCRATCH": str(tmp_path / "s"),
    }
    corpus = colleague.config["corpora"]["tiny"]
    corpus["splits"]["test"] = {**corpus["splits"]["dev"], "target": "data/dev.en"}
    colleague.snakemake()
    shutil.rmtree(colleague.folder)

    listed = finished.command("gc", "--delete")
    assert "They reach every job" in listed and list(tmp_path.glob("s/**/out"))
    [their_id] = [line.split()[0] for line in listed.splitlines() if "not found" in line]
    with pytest.raises(UserError, match="no config has the id"):
        finished.command("gc", "--forget", "12345678", "--delete")
    assert "these 4 jobs" in finished.command("gc", "--forget", their_id, "--delete")
    assert not list(tmp_path.glob("s/**/out")) and their_id not in finished.command("gc")


def test_a_running_job_and_what_it_reads_are_never_deleted(finished):
    finished.base["bpe"]["size"] = 80
    with locked(finished.jobs("train")[0].lock):
        finished.command("gc", "--delete")
    assert steps_of(finished) == ["bpe", "encode", "encode", "parse", "parse", "train"]


def test_a_command_under_way_survives_an_edit_and_a_gc(finished):
    finished.base["train"]["seed"] = 2
    brake = Brake(finished)
    brake.set(5)
    process = finished.start("snakemake", "--cores", 1, "all")
    try:
        brake.wait(process)
        finished.base["bpe"]["size"] = 80
        assert "Deleted 4 jobs" in finished.command("gc", "--delete")
    except BaseException:
        os.killpg(process.pid, 9)
        raise
    brake.release()
    assert "bleu" in finished.finish(process)


def test_a_result_that_a_config_names_by_its_path_is_reached(finished):
    origin = {"init_from": "results/experiments/base/model"}
    finished.config["experiments"] = {"tuned": {"corpus": "tiny", "train": origin}}
    finished.command("gc", "--delete")
    assert not finished.jobs("train") and finished.weights()
