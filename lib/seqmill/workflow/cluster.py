"""Snakemake's SLURM executor, fitted to the store and to sites without accounting.

The plugin still writes the `sbatch` command. What a job runs, and how it is followed, is ours.
"""

import asyncio
import logging
import os
import re
import shlex
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake.deployment.conda import Conda
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from seqmill.errors import UserError
from seqmill.files.atomic import write_json
from seqmill.runner import slurm
from seqmill.runner.execution import finish_without_computing
from seqmill.store.folder import INVOCATION_VARIABLE, JobFolder
from seqmill.store.sharing import writing_to

GO_ON = "The same command starts it again, and a training goes on from its checkpoint."
# The states in which SLURM, not the job, knows why it ended.
ENDINGS = {
    "CANCELLED": f"was cancelled. {GO_ON}",
    "PREEMPTED": f"was pre-empted. {GO_ON}",
    "NODE_FAIL": f"lost its node. {GO_ON}",
    "BOOT_FAIL": f"lost its node. {GO_ON}",
    "DEADLINE": f"missed its deadline. {GO_ON}",
    "OUT_OF_MEMORY": "ran out of memory. Raise `resources.{step}.memory`.",
    "TIMEOUT": "was killed at its time limit. Raise `resources.{step}.runtime` or `cluster.grace`.",
}
FORGOTTEN = "FORGOTTEN"  # SLURM drops a job's record a few minutes after its end.
PLUGIN_CHATTER = re.compile(
    r"SLURM run ID|Job \d+ has been submitted|Cleaning up SLURM log files|MinJobAge"
)


class Executor(plugin.Executor):
    def __init__(self, workflow: Any, logger: logging.Logger) -> None:
        logger.addFilter(lambda record: not PLUGIN_CHATTER.match(str(record.msg)))
        super().__init__(workflow, logger)
        self.array_jobs: set[str] = set()  # Each job must be able to requeue itself.
        self._fallback_partition = ""  # The choice is the site's, unless the config makes it.
        plugin.set_gres_string = _with_any_gpu_type

    def run_jobs(self, jobs: list[Any]) -> None:
        self.run_uuid = slurm.job_name(os.environ[INVOCATION_VARIABLE])
        waiting = []
        for job in jobs:
            if _is_step(job) and _finishes_at_once(job):
                self.report_job_success(SubmittedJobInfo(job))
            else:
                waiting.append(job)
        super().run_jobs(waiting)

    def get_account_arg(self, job: Any) -> Iterator[str]:
        """sbatch checks an account and knows the default. The plugin would ask the accounting."""
        account = job.resources.get("slurm_account")
        yield f" -A {shlex.quote(str(account))}" if account else ""

    def format_job_exec(self, job: Any) -> str:
        """A step's own command, in place of two nested Snakemakes. So a job reads no Snakefile
        that may have been edited since, and SLURM's warning reaches the runner alone."""
        if not _is_step(job):
            return super().format_job_exec(job)
        command = f"export OMP_NUM_THREADS={job.threads}; {job.shellcmd}"
        if job.conda_env_spec:  # sbatch wraps a command for sh, and conda's scripts need bash.
            return f"exec bash -c {shlex.quote(Conda().shellcmd(job.conda_env.address, command))}"
        return command

    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        job, slurm_id = job_info.job, job_info.external_jobid
        if _is_step(job):
            label, log = job.params.label, _folder(job).log
        else:
            label, log = job.name, job_info.aux["slurm_logfile"]
        self.logger.info(f"{label} | submitted as SLURM job {slurm_id}; its log is {log}")
        super().report_job_submission(job_info, register_job)

    def report_job_error(self, job_info: Any, msg: str | None = None, **details: Any) -> None:
        if _is_step(job_info.job) and job_info.external_jobid is None:
            failure = {"cause": _refusal(job_info.job, msg or ""), "stopped": False, "log": None}
            write_json(_folder(job_info.job).failure, failure)
        super().report_job_error(job_info, msg, **details)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        """Yield the jobs that go on. The plugin would wait for ever for one that is pre-empted
        without a requeue, or whose end it has missed."""
        try:
            states = slurm.job_states(self.run_uuid) if active_jobs else {}
        except UserError:  # A controller that does not answer may be back soon.
            states = {job_info.external_jobid: "UNKNOWN" for job_info in active_jobs}
        for job_info in active_jobs:
            state = states.get(job_info.external_jobid, FORGOTTEN)
            if state == FORGOTTEN and all(Path(path).exists() for path in job_info.job.output):
                state = "COMPLETED"
            if state == "COMPLETED":
                self.report_job_success(job_info)
            elif state in (*ENDINGS, "FAILED", FORGOTTEN):
                self._report_ending(job_info, state)
            else:
                yield job_info

    def _report_ending(self, job_info: Any, state: str) -> None:
        job, slurm_log = job_info.job, str(job_info.aux["slurm_logfile"])
        subject = f"SLURM job {job_info.external_jobid}"
        if _is_step(job):
            folder = _folder(job)
            if state in ENDINGS:
                cause = f"{subject} {ENDINGS[state].format(step=folder.spec().config_name)}"
                write_json(folder.failure, {"cause": cause, "stopped": True})
            elif not folder.failure.exists():
                cause = f"{subject} could not start, or was killed. {GO_ON}"
                write_json(folder.failure, {"cause": cause, "stopped": False, "log": slurm_log})
        self.report_job_error(job_info, f"{subject} ended as {state}. ", aux_logs=[slurm_log])

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        """By name, since `active_jobs` lacks those that are being submitted or looked at."""
        self._job_submission_executor.shutdown(cancel_futures=True)
        try:
            slurm.cancel(self.run_uuid)
        except UserError as error:
            self.logger.warning(f"seqmill: the jobs go on, because {error}")
            return
        for job_info in active_jobs:  # They are still saving when tracking takes its last look.
            if _is_step(job_info.job):
                failure = {"cause": f"it {ENDINGS['CANCELLED']}", "stopped": True}
                write_json(_folder(job_info.job).failure, failure)

    async def sleep(self) -> None:
        """Between two looks at the queue, but no longer than Snakemake runs."""
        until = time.monotonic() + self.next_seconds_between_status_checks
        while self.wait and time.monotonic() < until:
            await asyncio.sleep(0.2)


def _is_step(job: Any) -> bool:
    """Whether it is one of seqmill's jobs, and not a rule of the user's."""
    return not job.is_group() and "-m seqmill.runner " in (job.rule.shellcmd or "")


def _finishes_at_once(job: Any) -> bool:
    """A job that takes a finished result needs no allocation, least of all one with a GPU."""
    folder = _folder(job)
    with suppress(UserError, OSError), writing_to(folder.results):  # Else it is submitted.
        if finish_without_computing(folder, os.environ[INVOCATION_VARIABLE]):
            Path(job.output[0]).touch()
            return True
    return False


def _folder(job: Any) -> JobFolder:
    return JobFolder(Path(job.output[0]).parent)


_plugin_gres = plugin.set_gres_string


def _with_any_gpu_type(job: Any) -> str:
    """The plugin refuses a hyphen, as in `a100-80gb`."""
    if _is_step(job) and (gres := job.resources.get("gres")):
        return f" --gres={shlex.quote(gres)}"
    return _plugin_gres(job)


def _refusal(job: Any, report: str) -> str:
    reasons = re.findall(
        r"sbatch: error: (?:Batch job submission failed: )?(.*?)(?:'\.)?\n", report
    )
    return (
        f"SLURM refused it ({'; '.join(reasons) or report.strip()}). "
        f"Check `cluster` and `resources.{_folder(job).spec().config_name}` in the config."
    )
