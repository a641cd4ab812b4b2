"""Jobs that are larger than one allocation: a training on two nodes, and shards."""

import psutil
import pytest
import torch
from safetensors.torch import load

from tests.project import wait_until
from tests.slurm.cluster import step_of
from tests.slurm.hold import Hold
from tests.slurm.test_interruptions import GRACE_MINUTES, use_up_allocations

pytestmark = pytest.mark.slurm


def processes_on(node, researcher):
    found = []
    for process in psutil.process_iter(["cmdline", "environ", "cwd"]):
        is_ours = process.info["cwd"] == str(researcher.project.folder.resolve())
        if is_ours and "seqmill.engine.runner.torchrun" in (process.info["cmdline"] or ()):
            found += [process] * ((process.info["environ"] or {}).get("SLURM_NODEID") == str(node))
    return found


def test_two_nodes_match_one_process_through_a_time_limit_and_a_lost_node(new_researcher):
    calm, troubled = new_researcher(), new_researcher()
    for project in (calm.project, troubled.project):
        project.base["model"]["dropout"] = 0
        # A larger epsilon, as Adam would blow up the rounding of gradients that are nearly zero.
        project.base["train"] |= {"epochs": 2, "epsilon": 1e-4, "checkpoint_every": "0s"}
        project.config["resources"]["train"] = {
            "nodes": 2,
            "gpus": 2,
            "device": "cpu",
            "threads": 2,
        }
        project.config["cluster"]["grace"] = f"{GRACE_MINUTES}m"
    alone = calm.project.copy_to(calm.project.folder.with_name("alone"))
    alone.config["resources"] = {}
    alone.run()
    calm.start()
    calm.finish()
    assert "in 4 processes on 2 nodes" in calm.training_log
    torch.testing.assert_close(
        load(calm.project.weights()), load(alone.weights()), atol=1e-4, rtol=0
    )

    hold = Hold(troubled)
    troubled.start()
    use_up_allocations({troubled: hold})
    hold.wait()
    for process in processes_on(1, troubled):
        process.kill()
    wait_until(lambda: troubled.job["Restarts"] == "2", "the job has ended", seconds=120, pause=1)
    hold.release()
    assert "failed" not in troubled.finish()
    assert "it reached its time limit, so" in troubled.training_log
    assert "it lost one of its processes, so" in troubled.training_log
    assert troubled.project.weights() == calm.project.weights()


def test_a_killed_shard_runs_again_alone_and_small_jobs_are_not_queued(researcher, cluster):
    project = researcher.project
    del project.base["revision"], project.config["cluster"]["local_steps"]
    script = "! grep -q kill {inputs.a} || test -d released || sleep 600\n"
    script += "tr a-z A-Z < {inputs.a} > {out}/a"
    project.write("lines.txt", "a\nb\nkill\n")
    project.config["steps"] = {
        "upper": {"command": script, "inputs": {"a": "lines.txt"}, "by_line": ["a"]}
    }
    splits = project.config["corpora"]["tiny"]["splits"]
    splits["test"] = splits["dev"] | {"source": "data/dev.de"}
    project.config["resources"] = {
        "upper": {"shards": 3},
        "decode": {"shards": 2, "gpus": 0, "threads": 1},
    }
    researcher.start()

    def states():
        return sorted(job["JobState"] for job in researcher.jobs() if step_of(job) == "step:upper")

    researcher.wait_until(lambda: states() == ["COMPLETED", "COMPLETED", "RUNNING"], "one is left")
    assert "2 of 3 shards are done" in project.command("status")
    [left] = [
        job
        for job in researcher.jobs()
        if job["JobState"] == "RUNNING" and step_of(job) == "step:upper"
    ]
    cluster.run("scancel", "--signal=KILL", "--full", left["JobId"])
    researcher.finish(fails=True)
    (project.folder / "released").mkdir()
    researcher.start()
    researcher.finish()

    assert project.read("results/steps/upper/a") == "A\nB\nKILL\n"
    assert sorted(map(step_of, researcher.jobs())) == ["decode"] * 2 + ["step:upper"] * 4
    assert "bleu" in project.scores()["test"]
