"""A copy of the checkout that tests drive as a user would, through the real commands."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path

from typer.testing import CliRunner

from seqmill.cli import app
from seqmill.plan.plan import Plan
from seqmill.plan.resources import Site, grant
from seqmill.runner.execution import carry_out
from seqmill.steps import STEPS
from seqmill.store.folder import JobFolder
from seqmill.store.job import JobSpec, with_ancestors
from tests.tiny import tiny_config

CHECKOUT = Path(__file__).parent.parent
PROGRAMS = Path(sys.executable).parent


def wait_until(condition, what, seconds=180, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause)
    return outcome


class Project:
    def __init__(self, folder, config):
        self.folder, self.config, self.env = folder, config, {}

    @classmethod
    def create(cls, folder, family="transformer"):
        for name in ("lib", "workflow", "profiles"):
            shutil.copytree(CHECKOUT / name, folder / name)
        for name in ("Snakefile", "slurm"):
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
        return cls(folder, tiny_config(folder, family))

    def copy_to(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True, dirs_exist_ok=True)
        return Project(folder, json.loads(json.dumps(self.config)))

    @property
    def base(self):
        return self.config["experiments"]["base"]

    @property
    def results(self):
        return self.folder / self.env.get("SEQMILL_RESULTS", "results")

    def save(self):
        (self.folder / "config").mkdir(exist_ok=True)
        if self.config is not None:
            text = json.dumps(self.config, indent=1)
            (self.folder / "config" / "config.yaml").write_text(text, encoding="utf-8")

    def command(self, *arguments, stdin=None):
        """As `seqmill`, but in this process, which is quicker."""
        self.save()
        with chdir(self.folder):
            return command(*arguments, stdin=stdin)

    def start(self, program, *arguments):
        """Save the config and start a command, in a process group of its own."""
        self.save()
        return subprocess.Popen(
            [PROGRAMS / program, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": str(self.folder / "lib"), **self.env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        )

    def finish(self, process, fails=False):
        """What the command printed."""
        try:
            output, _ = process.communicate(timeout=600)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)
        assert bool(process.returncode) == fails, output
        return output

    def snakemake(self, *arguments, fails=False):
        return self.finish(self.start("snakemake", "--cores", 1, *arguments or ["all"]), fails)

    def seqmill(self, *arguments, fails=False):
        return self.finish(self.start("seqmill", *arguments), fails)

    def jobs(self, step="*"):
        return [JobFolder(job.parent) for job in self.results.glob(f"store/{step}/*/job.json")]

    def computations(self):
        """One entry per time that a job has done its work, as (step, hash, number)."""
        return {
            (job.path.parent.name, job.path.name, number)
            for job in self.jobs()
            if job.log.exists()
            for number in range(job.log.read_text(encoding="utf-8").count(" finished in "))
        }

    def computed_by(self, *arguments):
        """Run Snakemake, and return the sorted steps of the jobs that did any work."""
        before = self.computations()
        self.output = self.snakemake(*arguments)
        return sorted(step for step, *_ in self.computations() - before)

    def scores(self, experiment="base"):
        path = self.results / "experiments" / experiment / "scores.json"
        return json.loads(path.read_bytes())["splits"]

    def weights(self, experiment="base"):
        path = self.results / "experiments" / experiment / "model" / "model.safetensors"
        return path.read_bytes()


def command(*arguments, stdin=None):
    """What `seqmill` prints, run in this process. A UserError is raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_in_process(folder, config, steps=STEPS):
    """Carry out the jobs of a config without Snakemake, which is several times quicker.

    Returns a function from a job to its `out/`, and the plan.
    """
    with chdir(folder):
        plan = Plan(config, folder / "results")
    site = Site(frozenset(), cores=1, gpus=0, trainings=1, grace_s=0)
    for job in with_ancestors(job for job in plan.graph.jobs.values() if job.step in steps):
        job_folder = JobFolder.at(plan.results, job.address)
        order = JobSpec.of(job, grant(job.step, {}, site))
        job_folder.place(order, "test")
        carry_out(job_folder, order)
        job_folder.spec_path("test").unlink()
    return lambda job: JobFolder.at(plan.results, job.address).out, plan
