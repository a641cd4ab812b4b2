"""Time limits, requeues and cancellations."""

import re
from pathlib import Path

import pytest

from tests.brake import Brake
from tests.project import wait_until
from tests.slurm.cluster import ENDED
from tests.slurm.hold import IN_VALIDATION, Hold

pytestmark = pytest.mark.slurm

GRACE_MINUTES, RUNTIME_MINUTES = 30, 240


def set_time_limit(researcher, minutes):
    job = f"JobId={researcher.job['JobId']}"
    researcher.cluster.run("scontrol", "update", job, f"TimeLimit={minutes}")


def use_up_allocations(holds):
    """Let each training reach its hold, and then bring its time limit near. A limit that was
    short from the start might pass before a slow machine has begun to train."""
    for hold in holds.values():
        hold.wait()
    restarts = {researcher: researcher.job["Restarts"] for researcher in holds}
    for researcher in holds:
        set_time_limit(researcher, GRACE_MINUTES)

    def have_left():
        for researcher, before in list(restarts.items()):
            if researcher.job["JobState"] in ENDED:
                del restarts[researcher]
            elif researcher.job["Restarts"] != before:
                set_time_limit(researcher, RUNTIME_MINUTES)
                del restarts[researcher]
        return not restarts

    wait_until(have_left, "the trainings have left their allocations", pause=0.3)


def test_a_training_outlasts_time_limits_for_as_long_as_it_advances(
    new_researcher, undisturbed_weights
):
    # Both cases run at once, because SLURM looks at time limits only twice a minute.
    advancing, stuck = new_researcher(), new_researcher()
    advancing.project.config["resources"]["train"] = {"gpus": 0, "threads": 1}
    stuck.project.config["resources"]["train"] = {"gpus": 2, "device": "cpu", "threads": 2}
    holds = {advancing: Hold(advancing), stuck: Hold(stuck, IN_VALIDATION)}
    for researcher in holds:
        researcher.project.config["cluster"]["grace"] = f"{GRACE_MINUTES}m"
        researcher.start()
    use_up_allocations(holds)
    use_up_allocations(holds)
    holds[advancing].release()

    assert "failed" not in advancing.finish()
    assert advancing.job["Restarts"] == "2"
    assert re.findall(r"resuming after update (\d+)", advancing.training_log) == ["4", "8"]
    assert advancing.project.weights() == undisturbed_weights

    # Its first allocation saved an epoch's updates, and its second added nothing to them.
    output = stuck.finish(fails=True)
    assert "time limit with no progress saved. Raise `resources.train.runtime`" in output
    assert (stuck.job["JobState"], stuck.job["Restarts"]) == ("FAILED", "1")


def test_a_requeued_training_goes_on(researcher, cluster, undisturbed_weights):
    hold = Hold(researcher)
    researcher.start()
    hold.wait()
    cluster.run("scontrol", "requeue", researcher.job["JobId"])
    researcher.wait_until(lambda: "which is saved" in researcher.training_log, "it has saved")
    hold.release()
    output = researcher.finish()

    assert "failed" not in output
    assert researcher.job["Restarts"] == "1"
    assert "resuming after update 4\n" in researcher.training_log
    assert researcher.project.weights() == undisturbed_weights


def test_a_cancelled_training_is_not_requeued_even_near_its_time_limit(researcher, cluster):
    researcher.project.config["cluster"]["grace"] = f"{GRACE_MINUTES}m"
    brake = Brake(researcher.project)
    brake.set(4)
    researcher.start()
    brake.wait(researcher.snakemake)
    job = researcher.job
    set_time_limit(researcher, GRACE_MINUTES)
    cluster.run("scancel", job["JobId"])
    wait_until(lambda: b"CANCELLED" in Path(job["StdOut"]).read_bytes(), "the node has heard")
    brake.release()
    output = researcher.finish(fails=True)

    assert f"SLURM job {job['JobId']} was cancelled" in output
    assert (researcher.job["JobState"], researcher.job["Restarts"]) == ("CANCELLED", "0")
    assert "which is saved" in researcher.training_log
    assert "time limit" not in researcher.training_log
