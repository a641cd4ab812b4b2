"""`seqmill compare`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from seqmill.cli.config import ConfigOption, ExperimentsArgument, OverridesOption, project_of
from seqmill.results.compare import formats
from seqmill.results.compare.printing import print_tables
from seqmill.results.compare.tables import alteration_notes, seed_notes, tables_of
from seqmill.results.terminal import say


def compare(
    experiments: ExperimentsArgument = None,
    baseline: Annotated[
        str | None, typer.Option(help="What the others are tested against. By default, the first.")
    ] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(
            help="One or several, as in test,news. By default, test, or else the first split "
            "that is not dev."
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(help="One or several, as in bleu,chrf. By default, the task's first."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            help="Score groups of items: by the reference's length in words (or "
            "length:10,20,30), by speaker, duration in seconds (or duration:2,5) or "
            "label, or by a file with one tag a line. For speech, its lines may be `id "
            "tag`. For several splits, write {split} in its path."
        ),
    ] = None,
    outside: Annotated[
        list[Path] | None,
        typer.Option(
            help="A file with another system's output, one line for each item, or for speech "
            "`id text`. It is scored with the first experiment's settings. For several "
            "splits, write {split} in its path.",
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
    comparisons = project_of(configfile, config).comparisons(
        *experiments or (),
        baseline=baseline,
        split=listed(split),
        metric=listed(metric),
        by=by,
        outside=map(str, outside or ()),
        test=test,
    )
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
