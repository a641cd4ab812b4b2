"""Life goes on while jobs wait: files are edited, and Snakemake dies."""

import json
import signal

import psutil
import pytest

from tests.slurm.hold import Hold

pytestmark = pytest.mark.slurm


@pytest.fixture
def open_queue(cluster, researcher):
    """Keeps the researcher's jobs queued until it is called."""
    researcher.project.config["cluster"]["partition"] = "gpu"

    def set_state(state="UP"):
        cluster.run("scontrol", "update", "PartitionName=gpu", f"State={state}")

    set_state("DOWN")
    yield set_state
    set_state()


def is_waiting_for_a_job(snakemake):
    try:
        commands = [child.cmdline() for child in psutil.Process(snakemake.pid).children(True)]
    except psutil.NoSuchProcess:
        return False
    return any("seqmill.snakemake.join" in command for command in commands)


def replace_snakemake(researcher):
    researcher.kill_snakemake()
    researcher.start()
    researcher.wait_until(
        lambda: is_waiting_for_a_job(researcher.snakemake) or len(researcher.jobs()) > 1,
        "the new Snakemake has dealt with the job",
    )
    assert len(researcher.jobs()) == 1


@pytest.mark.parametrize("arguments", [(), ("--configfile", "mine.yaml")], ids=["default", "given"])
def test_a_queued_job_ignores_later_edits(researcher, open_queue, undisturbed_weights, arguments):
    project = researcher.project
    project.take_own_copy_of_seqmill()
    (project.folder / "mine.yaml").write_text(json.dumps(project.config), encoding="utf-8")
    researcher.start(*arguments)
    researcher.wait_until(researcher.jobs, "the training is queued")
    model_code = "lib/seqmill/models/transformer.py"
    for name in ("config/config.yaml", "mine.yaml", "Snakefile", model_code):
        assert (project.folder / name).exists()
        (project.folder / name).write_text("{ half an edit", encoding="utf-8")
    assert researcher.job["JobState"] == "PENDING"
    open_queue()
    researcher.finish()

    assert researcher.job["JobState"] == "COMPLETED"
    assert project.weights() == undisturbed_weights


def test_a_new_snakemake_picks_up_the_job_of_a_killed_one(
    researcher, open_queue, undisturbed_weights
):
    hold = Hold(researcher)
    researcher.start()
    researcher.wait_until(researcher.jobs, "the training is queued")
    replace_snakemake(researcher)  # While the job waits,
    open_queue()
    hold.wait()
    replace_snakemake(researcher)  # and while it runs.
    hold.release()
    output = researcher.finish()

    assert "is already on the cluster" in output
    assert researcher.job["JobState"] == "COMPLETED"
    assert researcher.training_log.count("SLURM job") == 1
    assert researcher.project.weights() == undisturbed_weights
    assert "bleu" in researcher.project.scores()["dev"]


def test_ctrl_c_cancels_the_jobs(researcher, open_queue):
    # A shell's background job ignores SIGINT, and Snakemake would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    researcher.start()
    assert any("submitted as SLURM job" in line for line in researcher.snakemake.stdout)
    researcher.snakemake.send_signal(signal.SIGINT)
    researcher.finish(fails=True)

    assert researcher.job["JobState"] == "CANCELLED"
    assert researcher.training.requested_by() == []
