"""The bridge to Snakemake. The Snakefile opens a session, and its rules ask that for everything."""

from pkgutil import resolve_name
from typing import Any

from seqmill.startup import spare_the_collector
from seqmill.workflow.rules import RuleSupport, Worker


def open_session(workflow: Any) -> RuleSupport:
    """The main process plans. A cluster worker, which parses the Snakefile again, does not."""
    spare_the_collector()
    if workflow.is_main_process:
        return resolve_name("seqmill.workflow.session:open_main_session")(workflow)
    return Worker()
