"""`seqmill compare`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from seqmill.cli.config import ConfigOption, ExperimentsArgument, OverridesOption, read_plan
from seqmill.engine.store.freshness import Freshness
from seqmill.errors import UserError
from seqmill.results.compare import formats
from seqmill.results.compare.buckets import with_buckets
from seqmill.results.compare.items import SPLIT_PLACEHOLDER
from seqmill.results.compare.printing import print_tables
from seqmill.results.compare.selection import Request, compare_as_requested
from seqmill.results.compare.systems import gather_systems
from seqmill.results.compare.tables import alteration_notes, seed_notes, tables_of
from seqmill.results.status import status_notices
from seqmill.results.terminal import say


def compare(
    experiments: ExperimentsArgument = None,
    baseline: Annotated[
        str | None, typer.Option(help="What the others are tested against. By default, the first.")
    ] = None,
    split: Annotated[
        list[str] | None, typer.Option(help="One or several, as in test,news. By default, test.")
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(help="One or several, as in bleu,chrf. By default, the task's first."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            help="Score groups of items: by length (or length:10,20,30), speaker, duration or "
            "label, or by a file with one tag for each item."
        ),
    ] = None,
    outside: Annotated[
        list[Path] | None,
        typer.Option(
            help="A file with another system's output. For several splits, write {split} in it.",
        ),
    ] = None,
    test: Annotated[
        Literal["seeds", "items"],
        typer.Option(
            help="With seeds, the verdict is about the settings, and trained systems need several "
            "seeds. With items, it is about these very outputs, over the test items alone."
        ),
    ] = "seeds",
    form: Annotated[
        Literal["terminal", "markdown", "latex", "tsv", "json"], typer.Option("--format")
    ] = "terminal",
    configfile: ConfigOption = None,
    config: OverridesOption = None,
) -> None:
    names = list(dict.fromkeys(experiments or ["all"]))
    files = list(map(str, outside or []))
    request = Request(
        listed(split), listed(metric), baseline, files, "all" not in names, test == "items"
    )
    if len(request.splits) > 1 and any(SPLIT_PLACEHOLDER not in each for each in request.outside):
        raise UserError(
            "each split needs its own `--outside` file. Write `{split}` in the path, as in "
            "`--outside 'theirs.{split}.txt'`."
        )
    plan = read_plan(configfile, experiments, config)
    store = Freshness(plan.results)
    pipelines = dict.fromkeys(each for name in names for each in plan.of_targets([name]))
    for notice in status_notices(plan, names, store):
        say(notice)
    systems = gather_systems(pipelines, store)
    comparisons = compare_as_requested(systems, request, store)
    if by:
        comparisons = [each for way in by for each in with_buckets(comparisons, way, store)]

    compared = {row.name for comparison in comparisons for row in comparison.rows}
    left_out = [system for system in systems if system.name not in compared]
    if unfinished := [system.name for system in left_out if not system.pipelines]:
        say(f"not finished, and left out: {', '.join(unfinished)}")
    if others := [system.name for system in left_out if system.pipelines]:
        say(f"without scores on this test set and metric, and left out: {', '.join(others)}")
    if form in ("json", "tsv"):  # These have no place for a note.
        for note in seed_notes(comparisons) + alteration_notes(comparisons):
            say(note)
    if form == "terminal":
        print_tables(tables_of(comparisons))
    else:
        print(getattr(formats, f"as_{form}")(comparisons), end="")


def listed(values: list[str] | None) -> list[str]:
    """An option may be repeated, and each of its values may be a list with commas."""
    names = (name.strip() for value in values or [] for name in value.split(","))
    return list(dict.fromkeys(filter(None, names)))
