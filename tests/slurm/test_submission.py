"""What reaches SLURM, and what the terminal says when that cannot work."""

import os
import shutil

import psutil
import pytest

from tests.slurm.cluster import ONE_FAKE_GPU, step_of
from tests.slurm.daemons import GPU_TYPE

pytestmark = pytest.mark.slurm

OWN_RULE = """
rule copy:
    input: "results/steps/count/lines"
    output: "copy.txt"
    shell: "cp {input} {output}"
"""


def test_the_test_cluster_listens_on_loopback_only(cluster):
    daemons = psutil.Process(cluster.supervisor).children()
    sockets = [each for daemon in daemons for each in daemon.net_connections()]
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"] * 3


def test_a_fresh_copy_finishes_with_the_resources_of_its_config(
    on_cluster, project, undisturbed_weights
):
    researcher = on_cluster(project)
    project.config["cluster"] = {"account": "my-lab", "gpu_type": GPU_TYPE, "small_input": "0M"}
    project.config["resources"] = {
        "train": {**ONE_FAKE_GPU, "partition": "gpu", "memory": "2G"},
        "decode": {"device": "cpu"},
    }
    project.base["resources"] = {"train": {"memory": "3G", "runtime": "90m"}}
    del project.config["tracking"]
    researcher.start()
    output = researcher.finish()

    def asked(step):
        keys = ("Partition", "Account", "TresPerNode", "NumCPUs", "MinMemoryNode", "TimeLimit")
        return {tuple(map(job.get, keys)) for job in researcher.jobs() if step_of(job) == step}

    gpu = f"gres:gpu:{GPU_TYPE}:1"
    assert asked("train") == {("gpu", "my-lab", gpu, "1", "3G", "01:30:00")}
    assert asked("decode") == {("main", "my-lab", gpu, "4", "8G", "04:00:00")}
    for step in ("parse", "bpe", "encode"):
        assert asked(step) == {("main", "my-lab", None, "1", "4G", "04:00:00")}
    computed = {step for step, *_ in project.computations()}
    assert computed - set(map(step_of, researcher.jobs())) == {"package", "score"}

    assert researcher.training_log.count("SLURM job") == 1
    assert "with GPU 0\n" in researcher.training_log
    assert str(researcher.training.log.relative_to(project.folder)) in output
    assert project.weights() == undisturbed_weights
    assert "bleu" in project.scores()["dev"]
    assert (project.results / "mlflow.db").exists()


def test_two_gpus_go_to_one_launch_of_two_processes(researcher):
    researcher.project.config["resources"]["train"] = {"gpus": 2, "device": "cpu", "threads": 2}
    researcher.start()
    researcher.finish()

    assert researcher.job["TresPerNode"] == "gres:gpu:2"
    assert researcher.job["MinMemoryNode"] == "16G"
    assert researcher.training_log.count("SLURM job") == 1
    assert "with GPU 0,1\n" in researcher.training_log
    assert researcher.training_log.count("in 2 processes") == 1
    assert "bleu" in researcher.project.scores()["dev"]


def test_a_gpu_that_torch_does_not_see_is_an_error(researcher):
    del researcher.project.config["resources"]
    researcher.start()
    lines = researcher.finish(fails=True).splitlines()

    cause = next(line for line in lines if line.startswith("seqmill: `train"))
    assert "asks for 1 GPU, but torch" in cause
    log = researcher.training.log.relative_to(researcher.project.folder)
    assert lines[lines.index(cause) + 1] == f"  Its log is {log}"
    assert (researcher.job["JobState"], researcher.job["Restarts"]) == ("FAILED", "0")


def test_a_refused_submission_gives_the_reason_of_slurm(researcher):
    researcher.project.config["cluster"]["partition"] = "nowhere"
    researcher.start()
    output = researcher.finish(fails=True)

    assert "SLURM refused it (invalid partition specified: nowhere" in output
    assert "Check `cluster` and `resources.train`" in output
    assert "sbatch" not in output


def test_a_machine_without_slurm_says_so(researcher):
    folders = os.environ["PATH"].split(os.pathsep)
    without = [folder for folder in folders if not shutil.which("sbatch", path=folder)]
    researcher.project.env["PATH"] = os.pathsep.join(without)
    researcher.start()
    output = researcher.finish(fails=True)

    assert output.splitlines()[-1].startswith("seqmill: SLURM's `sbatch` is not on the PATH")


def test_steps_are_submitted_and_a_reused_training_is_not(researcher, undisturbed_weights):
    project = researcher.project
    del project.base["revision"]
    splits = project.config["corpora"]["tiny"]["splits"]
    project.write("clean.sh", 'tr -d "\\r" < "$1" > "$2"/train.en\n')
    project.config["steps"] = {
        "clean": {
            "command": ["sh", "clean.sh", "{inputs.text}", "{out}"],
            "inputs": {"text": splits["train"]["source"]},
            "resources": {"memory": "1G"},
        },
        "count": {
            "command": "wc -l < {inputs.outputs} > {out}/lines",
            "inputs": {"outputs": {"experiment": "other", "output": "dev.hyp"}},
        },
    }
    splits["train"]["source"] = {"step": "clean", "output": "train.en"}
    project.config["experiments"]["other"] = {"extends": "base", "train": {"seed": 2}}
    project.write("Snakefile", project.read("Snakefile") + OWN_RULE)
    researcher.start("copy.txt")
    output = researcher.finish()

    submitted = {step_of(job): job for job in researcher.jobs()}
    assert len(researcher.jobs()) == 4
    assert submitted.keys() == {"step:clean", "train", "step:count", "copy"}
    assert submitted["step:clean"]["MinMemoryNode"] == "1G"
    assert "train base | takes the result of train/" in output
    assert project.weights() == undisturbed_weights
    assert project.read("copy.txt") == "12\n"


def test_trials_are_submitted_as_their_values_become_known(researcher):
    project = researcher.project
    space = {"train.learning_rate": {"low": 1e-3, "high": 1e-2}}
    project.base["trials"] = {"count": 2, "parallel": 1, "space": space}
    project.base["train"]["epochs"] = 1
    project.config["experiments"]["final"] = {"extends": "base/best"}
    researcher.start()
    researcher.finish()
    assert [step_of(job) for job in researcher.jobs()] == ["train"] * 2
    assert project.weights("final") == project.weights("base/best")
