"""`seqmill status`."""

from typing import Annotated

import typer

from seqmill.cli.config import ConfigOption, ExperimentsArgument, OverridesOption, project_of
from seqmill.engine.store.freshness import Freshness
from seqmill.files.tsv import printable
from seqmill.results.status import status_lines, status_notices
from seqmill.results.terminal import say


def status(
    experiments: ExperimentsArgument = None,
    configfile: ConfigOption = None,
    config: OverridesOption = None,
    in_full: Annotated[
        bool, typer.Option("--all", help="List every variant of a large sweep too.")
    ] = False,
) -> None:
    targets = experiments or ["all"]
    plan = project_of(configfile, config).plan(*targets)
    store = Freshness(plan.results)
    for line in status_lines(plan, targets, store, in_full=in_full):
        print(printable(line).rstrip())
    for notice in status_notices(plan, targets, store):
        say(notice)
