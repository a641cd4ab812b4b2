"""All that seqmill reads from, or changes in, Snakemake's internals."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

from snakemake.io import flag
from snakemake.logging import logger

# Lines that Snakemake prints around every job, and that would drown the jobs' own.
CHATTER = re.compile(
    r"Select jobs to execute|Execute \d+ jobs|Finished jobid|Assuming unrestricted"
    r"|\d+ jobs have missing provenance"
)


class Engine:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        logger.addFilter(lambda record: not CHATTER.match(str(record.msg)))

    def take_config_files(self) -> list[Path]:
        """The files of `--configfile`. Workers would load them again, broken or not, so
        Snakemake is made to forget them."""
        settings = self._workflow.config_settings
        paths, settings.configfiles = list(settings.configfiles), ()
        return paths

    @property
    def config_overrides(self) -> dict[str, Any]:
        return dict(self._workflow.config_settings.config or {})

    def limit_gpus(self, count: int) -> None:
        if count and self._workflow.global_resources.get("gpu").value is None:
            self._workflow.register_resource("gpu", count)

    # What follows is known only once the Snakefile has been parsed.

    @property
    def executes(self) -> bool:
        """False for a dry run, and for commands that only look, such as `--dag`."""
        workflow = self._workflow
        return bool(workflow.executor_plugin) and not (workflow.dryrun or workflow.touch)

    @property
    def on_cluster(self) -> bool:
        return self._workflow.non_local_exec

    @property
    def on_slurm(self) -> bool:
        return self.executes and self._workflow.executor_plugin.name == "slurm"

    def use_executor(self, executor: type) -> None:
        self._workflow.executor_plugin.executor = executor

    @property
    def cores(self) -> int:
        return self._workflow.resource_settings.cores or os.cpu_count() or 1

    @property
    def targets(self) -> list[str]:
        """Names of rules and of files."""
        return list(map(str, self._workflow.dag_settings.targets)) or ["all"]

    @property
    def forced_names(self) -> set[str]:
        return set(map(str, self._workflow.dag_settings.forcerun))

    def is_forced(self, rule: str, output: Path | None = None) -> bool:
        settings, forced = self._workflow.dag_settings, self.forced_names
        if settings.forcetargets:
            forced.update(self.targets)
        return settings.forceall or rule in forced or str(output) in forced

    def pretend_missing(self, paths: Iterable[Path]) -> None:
        """Show these files' jobs in a dry run, which must not remove the files."""
        self._workflow.dag.forcefiles.update(map(str, paths))

    def outputs_to_make(self) -> set[Path]:
        return {Path(output) for job in self._workflow.dag.needrun_jobs() for output in job.output}

    def explain_failures(self, explain: Callable[[str], str | None]) -> None:
        """Show `explain(report)`, if it gives anything, in place of Snakemake's report of a
        failed command."""

        def rewrite(record: logging.LogRecord) -> bool:
            if record.levelno < logging.ERROR:
                return True
            explanation = explain(f"{record.getMessage()} {getattr(record, 'output', '')}")
            if explanation is not None:
                record.msg, record.args = explanation, ()
                record.__dict__.pop("event", None)
            return explanation != ""

        logger.addFilter(rewrite)


def ancient(path: Path) -> str:
    """An input that orders jobs, but whose time starts none."""
    return flag(str(path), "ancient")


def exit_with(message: str) -> NoReturn:
    """End the command. Snakemake would wrap any exception in a traceback."""
    print(f"seqmill: {message}", file=sys.stderr, flush=True)
    os._exit(2)
