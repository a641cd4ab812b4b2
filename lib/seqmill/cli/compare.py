"""`seqmill compare`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from seqmill.cli.config import ConfigOption, ExperimentsArgument, OverridesOption, read_plan
from seqmill.store.freshness import Freshness


class Form(StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    LATEX = "latex"
    TSV = "tsv"
    JSON = "json"


def compare(
    experiments: ExperimentsArgument = None,
    baseline: Annotated[
        str | None, typer.Option(help="What the others are tested against. By default, the first.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="By default, test.")] = None,
    metric: Annotated[str | None, typer.Option(help="By default, the family's first.")] = None,
    outside: Annotated[
        list[Path] | None, typer.Option(help="Another system's output for the split.")
    ] = None,
    form: Annotated[Form, typer.Option("--format")] = Form.TERMINAL,
    configfile: ConfigOption = None,
    config: OverridesOption = None,
) -> None:
    """Say which experiment is better, and whether the difference is more than luck."""
    from seqmill.reporting.comparison import tables
    from seqmill.reporting.comparison.ranking import compare_systems
    from seqmill.reporting.comparison.selection import select_groups
    from seqmill.reporting.comparison.systems import gather_systems
    from seqmill.reporting.status import status_notices
    from seqmill.reporting.terminal import print_table, say

    plan = read_plan(configfile, experiments, config)
    store = Freshness(plan.results)
    names = dict.fromkeys(experiments or ["all"])
    pipelines = dict.fromkeys(each for name in names for each in plan.of_targets([name]))
    for notice in status_notices(plan, list(names), store):
        say(notice)
    systems = gather_systems(pipelines, store)
    groups = select_groups(
        systems, store, split, metric, baseline, outside or [], as_one="all" not in names
    )
    comparisons = [compare_systems(group, name, first, metric) for name, group, first in groups]
    if unfinished := [system.name for system in systems if not system.pipelines]:
        print(f"seqmill: not finished, and left out: {', '.join(unfinished)}", file=sys.stderr)

    if form != Form.TERMINAL:
        print(getattr(tables, f"as_{form}")(comparisons), end="")
        return
    notes: dict[str, None] = {}
    for table in map(tables.table_of, comparisons):
        print(table.title)
        print_table(table.header, table.rows, table.is_text)
        notes |= dict.fromkeys(table.notes)
    print(*notes, sep="\n")
