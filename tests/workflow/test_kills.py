"""Training survives signals. Every registered family takes part, through `tests/tiny.py`."""

import json
import os
import random
import shutil
import signal
import time

import pytest
import torch
from safetensors.torch import load

from seqmill.families import FAMILIES
from seqmill.store.locks import is_locked
from tests.brake import Brake
from tests.project import Project, run_in_process, wait_until
from tests.tracking import curve, runs_of

COMMAND = ("snakemake", "--cores", 1, "all")


def uninterrupted(project):
    """The weights and the number of updates. All that training reads stays in the store."""
    out_of, plan = run_in_process(project.folder, project.config)
    pipeline = plan.pipelines["base"]
    weights = (out_of(pipeline.model) / "model.safetensors").read_bytes()
    updates = json.loads((out_of(pipeline.weights) / "training.json").read_bytes())["updates"]
    for step in ("train", "package"):
        shutil.rmtree(project.results / "store" / step)
    return weights, updates


def training_has_ended(project):
    locks = project.results.glob("store/train/*/**/*lock")
    return not any(map(is_locked, locks))


@pytest.mark.parametrize("family", FAMILIES)
def test_killed_at_random_points_a_training_ends_bit_for_bit_the_same(tmp_path, family):
    project = Project.create(tmp_path, family)
    project.base["train"] |= {"checkpoint_every": "0.05s", "log_every": 1}
    project.config["tracking"] = {"every": "1h"}  # So it syncs once after each kill.
    weights, updates = uninterrupted(project)

    brake, draw = Brake(project), random.Random(family)
    signals = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]
    for number, stop in enumerate(signals):
        update = draw.randrange(1, updates // 3 - 5) + number * updates // 3
        brake.set(update)
        run = project.start(*COMMAND)
        brake.wait(run)
        brake.set(update + 4)
        time.sleep(draw.uniform(0, 0.05))
        os.killpg(run.pid, stop)  # Snakemake and the job.
        brake.set(update + 5)
        output = project.finish(run, fails=True)
        assert ("which is saved" in output) == (stop == signal.SIGTERM)
        (tracked,) = runs_of(project)
        assert tracked.info.status == "KILLED"

    brake.release()
    assert "resuming after update" in project.finish(project.start(*COMMAND))
    assert project.weights() == weights
    (tracked,) = runs_of(project)
    assert tracked.info.status == "FINISHED"
    assert [step for step, _ in curve(project, tracked, "train/loss")] == [*range(1, updates + 1)]


def test_a_job_that_outlives_snakemake_is_waited_for_and_not_done_twice(finished):
    weights, brake = finished.weights(), Brake(finished)
    shutil.rmtree(finished.jobs("train")[0].path)
    brake.set(5)
    first = finished.start(*COMMAND)
    brake.wait(first)
    first.kill()
    second, (job,) = finished.start(*COMMAND), finished.jobs("train")
    wait_until(lambda: b"waiting for it" in job.log.read_bytes(), "the second trainer waits")
    brake.release()
    finished.finish(second)
    finished.finish(first, fails=True)
    assert job.log.read_bytes().count(b" parameters; ") == 1
    assert finished.weights() == weights


def test_two_processes_match_one_and_resume_after_kills(project):
    project.base["model"]["dropout"] = 0
    # A larger epsilon, as Adam would blow up the rounding of gradients that are nearly zero.
    project.base["train"] |= {"epochs": 2, "accumulate": 2, "epsilon": 1e-4}
    project.base["train"]["checkpoint_every"] = "0s"
    alone, _ = uninterrupted(project)

    project.base["resources"] = {"train": {"processes": 2}}
    brake = Brake(project)
    for update, stop in ((4, signal.SIGKILL), (10, signal.SIGTERM)):
        brake.set(update)
        run = project.start(*COMMAND)
        brake.wait(run)
        os.killpg(run.pid, stop)
        brake.set(update + 4)
        project.finish(run, fails=True)
        wait_until(lambda: training_has_ended(project), "both processes have ended")
    brake.release()
    output = project.finish(project.start(*COMMAND))
    assert "in 2 processes" in output
    assert "resuming after update 1" in output
    torch.testing.assert_close(load(project.weights()), load(alone), atol=1e-4, rtol=0)
