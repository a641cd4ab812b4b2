"""The ways in which real sites differ: limits, refusals, pre-emption, flags and busy queues."""

import re
import signal

import pytest

from tests.slurm.hold import Hold

pytestmark = pytest.mark.slurm


@pytest.fixture
def stepper(researcher):
    """A researcher whose only cluster job is a quick step."""
    del researcher.project.base["revision"]
    researcher.project.config["steps"] = {
        "quick": {"command": "echo $SLURMD_NODENAME > {out}/node"}
    }
    return researcher


def test_a_job_over_its_partitions_limit_fails_with_that_reason(stepper):
    stepper.project.config["cluster"]["partition"] = "short"
    stepper.start()
    output = stepper.finish(fails=True)
    assert re.search(r"never start in the partition short \(Partition(TimeLimit|Config)\)", output)
    assert "Change `resources.quick.runtime`" in output
    assert stepper.job["JobState"] == "CANCELLED"


def test_a_submission_that_is_refused_for_a_while_goes_through_with_the_sites_flags(
    stepper, cluster
):
    config = stepper.project.config
    config["cluster"] |= {
        "partition": "gpu",
        "sbatch": ["--exclude=n1", "--mem-per-cpu=700M", "--gpus=1"],
    }
    config["resources"]["quick"] = {"gpus": 1}
    cluster.run("scontrol", "update", "PartitionName=gpu", "State=DRAIN")
    try:
        stepper.start()
        assert any("SLURM takes no job now" in line for line in stepper.snakemake.stdout)
    finally:
        cluster.run("scontrol", "update", "PartitionName=gpu", "State=UP")
    stepper.finish()
    assert stepper.project.read("results/steps/quick/node") == "n2\n"
    assert (stepper.job["MinMemoryCPU"], stepper.job["TresPerJob"]) == ("700M", "gres:gpu:1")


@pytest.mark.parametrize(
    ("partition", "restarts"), [("scavenger", ["1"]), ("main", ["0", "0"])], ids=["grace", "none"]
)
def test_a_preempted_training_finishes_unattended(
    researcher, cluster, undisturbed_weights, partition, restarts
):
    """With a GraceTime it requeues itself. Without, it is submitted again."""
    researcher.project.config["cluster"]["partition"] = partition
    hold = Hold(researcher)
    researcher.start()
    hold.wait()
    flags = ("--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null")
    cluster.run("sbatch", *flags, "--wrap=true")
    researcher.wait_until(lambda: "which is saved" in researcher.training_log, "it has saved")
    hold.release()
    assert "failed" not in researcher.finish()
    assert [job["Restarts"] for job in researcher.jobs()] == restarts
    assert "resuming after update 4\n" in researcher.training_log
    assert researcher.project.weights() == undisturbed_weights


def test_with_fifty_open_jobs_one_poll_is_one_call_and_status_says_why_they_wait(stepper, cluster):
    project = stepper.project
    project.config["steps"] = {f"s{n}": {"command": f"echo {n} > {{out}}/n"} for n in range(50)}
    project.config["cluster"]["partition"] = "gpu"
    calls = project.folder / "calls"
    project.write(
        "bin/squeue",
        f'#!/bin/sh\necho $PPID "$@" >> {calls}\nexec {cluster.programs}/squeue "$@"\n',
    )
    (project.folder / "bin/squeue").chmod(0o755)
    project.env |= {
        "PATH": f"{project.folder}/bin:{project.env['PATH']}",
        "SQUEUE_PARTITION": "main",
    }
    cluster.run("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    try:
        stepper.start()
        stepper.wait_until(lambda: len(stepper.jobs()) == 50, "all are queued")
        status = project.start("seqmill", "status")
        waiting = re.findall(r"SLURM job \d+ is pending \(PartitionDown\)", project.finish(status))
        stepper.kill_snakemake()
    finally:
        stepper.clean_up()
        cluster.run("scontrol", "update", "PartitionName=gpu", "State=UP")
    assert len(waiting) == 50
    lines = calls.read_text(encoding="utf-8").splitlines()
    assert all("--user=" in line for line in lines)
    assert [line.split()[0] for line in lines].count(str(status.pid)) == 1


def test_the_doctor_checks_from_each_partition(stepper):
    project = stepper.project
    project.config["resources"] = {"train": {"partition": "gpu"}}
    output = project.seqmill("doctor", "--cluster", fails=True)
    here, *others = re.split(r"The (?:default partition|partition gpu):", output)
    assert "FAILED" not in here and len(others) == 2
    assert all("sees a lock that the login node holds" in each for each in others)
    [failure] = [line for line in output.splitlines() if "FAILED" in line]
    assert "asks for 1 GPU, but torch" in failure and failure in output.partition("gpu:")[2]


def test_jobs_on_another_cluster_are_followed_and_cancelled_there(stepper, cluster):
    """A second cluster needs SLURM's accounting. So here the commands reach the jobs only with the
    flag, and `squeue` gives the reason that SLURM 23.11 gives for healthy jobs."""
    project = stepper.project
    for name, rest in (
        ("sbatch", ""),
        ("scancel", ""),
        ("squeue", "| sed s/PartitionDown/InvalidAccount/"),
    ):
        project.write(
            f"bin/{name}",
            '#!/bin/bash\n[[ " $* " == *" --clusters=far "* ]] || exit 0\n'
            'for each; do shift; [ "$each" = --clusters=far ] || set -- "$@" "$each"; done\n'
            f'{cluster.programs}/{name} "$@" {rest}\n',
        )
        (project.folder / "bin" / name).chmod(0o755)
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"
    project.config["cluster"] |= {"partition": "gpu", "sbatch": ["--clusters=far"]}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    cluster.run("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    try:
        stepper.start()
        assert any("is pending (InvalidAccount)" in line for line in stepper.snakemake.stdout)
        assert "is pending (InvalidAccount)" in project.finish(project.start("seqmill", "status"))
        assert stepper.job["JobState"] == "PENDING"
        stepper.snakemake.send_signal(signal.SIGINT)
        stepper.finish(fails=True)
        assert stepper.job["JobState"] == "CANCELLED"
    finally:
        cluster.run("scontrol", "update", "PartitionName=gpu", "State=UP")
