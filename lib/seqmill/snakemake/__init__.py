"""The bridge to Snakemake. The Snakefile opens a session, and its rules ask that for everything."""

from typing import Any

from seqmill.snakemake.rules import RuleSupport
from seqmill.startup import freeze_gc


def open_session(workflow: Any) -> RuleSupport:
    """The main process plans. A cluster worker, which parses the Snakefile again, does not."""
    freeze_gc()
    if workflow.is_main_process:
        from seqmill.snakemake.session import Session

        return Session(workflow)
    return RuleSupport()
