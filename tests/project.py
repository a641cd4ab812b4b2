"""A project that tests drive as a user would: in this process, or through the real commands."""

import importlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

from seqmill.cli import app
from seqmill.cli.init import WRITTEN
from seqmill.engine.plan.config.source import ConfigSource
from seqmill.engine.plan.plan import CheckedConfig, Plan
from seqmill.engine.plan.resources import Site, grant
from seqmill.engine.runner.execution import carry_out
from seqmill.engine.runner.logs import job_log
from seqmill.engine.steps import STEPS
from seqmill.engine.store.folder import JobFolder, results_folder
from seqmill.engine.store.job import JobSpec, with_ancestors
from seqmill.engine.store.sharing import writing_to
from seqmill.results.mlflow.sync import sync, warn_of
from seqmill.snakemake.command import Command, CommandOptions
from seqmill.snakemake.invocation import Invocation
from tests.tiny import tiny_config

CHECKOUT = Path(__file__).parent.parent
PROGRAMS = Path(sys.executable).parent


def block(page, language, number=0):
    """The text of a code block in the docs."""
    text = (CHECKOUT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)[number]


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
        shutil.copytree(CHECKOUT / "profiles", folder / "profiles")
        shutil.copy(CHECKOUT / "slurm", folder)
        (folder / "Snakefile").write_text(WRITTEN["Snakefile"], encoding="utf-8")
        return cls(folder, tiny_config(folder, family))

    def take_own_copy_of_seqmill(self):
        """From now on its commands run the code in its own `lib/`, which a test may edit."""
        for name in ("lib", "workflow"):
            shutil.copytree(CHECKOUT / name, self.folder / name)
        shutil.copy(CHECKOUT / "Snakefile", self.folder)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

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

    @contextmanager
    def entered(self):
        """Save the config, and take the project's working directory and environment."""
        self.save()
        search_path, imported = mock.patch.object(sys, "path", list(sys.path)), set(sys.modules)
        try:
            with chdir(self.folder), mock.patch.dict(os.environ, self.env), search_path:
                yield
        finally:  # The project's own modules are imported anew by each command.
            for name in sys.modules.keys() - imported:
                origin = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
                if Path(origin).is_relative_to(self.folder.parent):
                    del sys.modules[name]
            for path in self.folder.glob("*.py"):
                sys.modules.pop(path.stem, None)
            importlib.invalidate_caches()

    def command(self, *arguments, stdin=None, fails=False):
        """As `seqmill`, but in this process, which is quicker. `notices` gets its stderr."""
        with self.entered():
            result = _invoke(arguments, stdin, fails)
        self.notices = result.stderr
        return result.stdout

    def run(self, *targets, force=(), **options):
        """As `snakemake <targets> -R <force>`, but in this process and one job at a time.

        Returns the sorted steps of the jobs that computed. `output` gets what was printed.
        """
        before, printed = self.computations(), io.StringIO()
        try:
            with (
                self.entered(),
                redirect_stdout(printed),
                redirect_stderr(printed),
                # MLflow is told at the end and from here, which saves importing it anew.
                mock.patch.object(Invocation, "follow_with_tracking"),
                mock.patch.object(Invocation, "finish_tracking", lambda _: self._sync()),
            ):
                self.last = _run(targets or ["all"], force, options)
        finally:
            self.output = printed.getvalue()
        return sorted(step for step, *_ in self.computations() - before)

    def _sync(self):
        if self.config.get("tracking", {}).get("enabled", True):
            warn_of(sync(results_folder()))

    def start(self, program, *arguments):
        """Save the config and start a command, in a process group of its own."""
        self.save()
        search_path = [self.folder / "hooks", self.folder / "lib", CHECKOUT / "lib"]
        return subprocess.Popen(
            [PROGRAMS / program, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, search_path)), **self.env},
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

    def log_of(self, step):
        """The log of the step's only job."""
        [job] = self.jobs(step)
        return job.log.read_text(encoding="utf-8")

    def computations(self):
        """One entry per time that a job has done its work, as (step, hash, number)."""
        return {
            (job.path.parent.name, job.path.name, number)
            for job in self.jobs()
            if job.log.exists()
            for number in range(job.log.read_bytes().count(b" finished in "))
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


def _run(targets, force, options):
    source = ConfigSource(overrides=options.pop("overrides", {}))

    def is_forced(job):
        return job.options.get("name", job.step) in force

    options = CommandOptions(source, is_forced=is_forced, **options)
    run = Command(CheckedConfig(source.read()), results_folder(), options)

    def make(wanted):
        for job in run.schedule(wanted):
            if options.executes:
                folder = run.store.folder(job.address)
                with writing_to(folder.results), job_log(folder.log, job.label):
                    carry_out(folder, folder.spec(run.invocation.id))
                folder.done.unlink(missing_ok=True)
                folder.done.touch()
                run.note_finished(job)

    run.make_plan()
    try:
        while blockers := run.blockers(run.plan.jobs_of(targets)) or run.decisions_before(targets):
            make(blockers)
            run.make_plan(blockers)
        make(run.plan.jobs_of(targets))
    finally:
        if options.executes:
            run.end()
    return run


def _invoke(arguments, stdin, fails=False):
    result = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result


def command(*arguments, stdin=None):
    """What `seqmill` prints, run in this process. A UserError is raised."""
    return _invoke(arguments, stdin).stdout


def run_in_process(folder, config, steps=STEPS):
    """Carry out the jobs of a config without Snakemake, which is several times quicker.

    Returns a function from a job to its `out/`, and the plan.
    """
    with chdir(folder):
        plan = Plan(config, folder / "results")
    site = Site(False, cores=1, gpus=0, trainings=1, grace_s=0)
    for job in with_ancestors(job for job in plan.graph.jobs.values() if job.step in steps):
        job_folder = JobFolder.at(plan.results, job.address)
        order = JobSpec.of(job, grant(job.step, {}, site))
        job_folder.place(order, "test")
        with chdir(folder):
            carry_out(job_folder, order)
        job_folder.spec_path("test").unlink()
    return lambda job: JobFolder.at(plan.results, job.address).out, plan
