"""`seqmill status`."""

from seqmill.cli.config import ConfigOption, ExperimentsArgument, read_plan
from seqmill.files.tsv import printable


def status(experiments: ExperimentsArgument = None, configfile: ConfigOption = None) -> None:
    """Show what is done, running, failed or to do, and why each job must run."""
    from seqmill.reporting.status import status_lines

    plan = read_plan(configfile, experiments)
    for line in status_lines(plan, plan.of_targets(experiments or ["all"])):
        print(printable(line).rstrip())
