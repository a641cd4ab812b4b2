"""Tables and differing items on the terminal. No text of the user's is read as markup."""

from collections.abc import Sequence

import numpy as np
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from seqmill.data.corpora.format import Item
from seqmill.files.tsv import printable
from seqmill.results.compare.differences import Differences, Marked, given_texts, mark_differences
from seqmill.results.compare.tables import SETTINGS, Column, Table
from seqmill.results.terminal import BOLD, GAP, PLAIN, line_width, print_table, table_width
from seqmill.wording import counted

LONGEST_NAME = 32
"""A longer name beside a text is folded onto several lines."""
COLOURS = ("bold red", "bold green")
PLAIN_MARKS = (("[-", "-]"), ("{+", "+}"))  # As in `git diff --word-diff`.


class Printer:
    def __init__(self) -> None:
        self._console = Console(width=line_width(), highlight=False)
        self.has_colours = self._console.color_system is not None and not self._console.no_color

    def print(self, shown: RenderableType = "") -> None:
        with self._console.capture() as captured:
            self._console.print(Text(shown) if isinstance(shown, str) else shown)
        print(*(line.rstrip(" ") for line in captured.get().split("\n")[:-1]), sep="\n")


def print_tables(tables: list[Table]) -> None:
    printer = Printer()
    for table in tables:
        printer.print(table.title)
        _print_table(table, printer)
    notes = [note for table in tables for note in table.notes]
    for note in dict.fromkeys([*notes, *(each for table in tables for each in table.signatures)]):
        printer.print(note)


def _print_table(table: Table, printer: Printer) -> None:
    """A table that is too wide lists its settings below it."""
    columns = table.columns
    header = [f"{column.group}\n{column.name}".lstrip("\n") for column in columns]
    rows = list(zip(*(_texts(column, printer.has_colours) for column in columns), strict=True))
    is_text = [column.is_text for column in columns]
    if columns[-1].name != SETTINGS or table_width(header, rows) <= line_width():
        print_table(header, rows, is_text)
        return
    print_table(header[:-1], [row[:-1] for row in rows], is_text[:-1])
    printer.print(_labelled_lines([(row[0], Text(row[-1])) for row in rows if row[-1]]))
    printer.print()


def _texts(column: Column, has_bold: bool) -> list[str]:
    """The parts of the cells are padded, so that scores, spreads and intervals line up."""
    if column.is_text:
        return [cell.text for cell in column.cells]
    tails = [
        (cell.mark, f" {cell.spread}".rstrip(), f" {cell.interval}".rstrip())
        for cell in column.cells
    ]
    widths = [max(map(len, part)) for part in zip(*tails, strict=True)]
    return [
        (BOLD + cell.text + PLAIN if cell.is_best and has_bold else cell.text)
        + "".join(map(str.ljust, tail, widths))
        for cell, tail in zip(column.cells, tails, strict=True)
    ]


def _labelled_lines(lines: Sequence[tuple[str, Text]]) -> RichTable:
    table = RichTable.grid(padding=(0, len(GAP), 0, 0))
    table.add_column(max_width=LONGEST_NAME, overflow="fold", style="dim")
    table.add_column(overflow="fold")
    for label, text in lines:
        table.add_row(Text(label), text)
    return table


def print_differences(
    title: str,
    names: Sequence[str],
    items: Sequence[Item],
    outputs: Sequence[Sequence[str]],
    differences: Differences,
    most: int,
) -> None:
    """For each of two systems, the `most` items on which it is furthest ahead."""
    printer, names = Printer(), list(map(printable, names))
    first_wins, second_wins = map(len, differences.wins)
    gaps = differences.scores[0] - differences.scores[1]
    ties, unscored = int(np.sum(gaps == 0)), int(np.isnan(gaps).sum())
    rest = f", and {counted(unscored, 'has', 'have')} no score" * bool(unscored)
    printer.print(f"{title}: {counted(len(items), 'item')}, compared by {differences.measure}")
    printer.print(
        f"{names[0]} is ahead on {first_wins:,} and {names[1]} on {second_wins:,}. "
        f"{counted(ties, 'scores', 'score')} the same{rest}."
    )
    for name, wins in zip(names, differences.wins, strict=True):
        if len(wins):
            printer.print()
            heading = f"Where {name} is ahead: {min(most, len(wins)):,} of {len(wins):,}"
            printer.print(Text(heading, "bold underline"))
        for position in wins[:most].tolist():
            item = items[position]
            scores = ", ".join(
                f"{each} {differences.shown(of_items[position])}"
                for each, of_items in zip(names, differences.scores, strict=True)
            )
            place = printable(getattr(item, "id", f"item {position + 1}"))
            marked = mark_differences(*(printable(lines[position]) for lines in outputs))
            lines = [(side, Text(printable(text))) for side, text in given_texts(item).items()]
            lines += [
                (names[side], _marked_text(marked[side], side, printer.has_colours))
                for side in (0, 1)
            ]
            printer.print()
            printer.print(Text.assemble((place, "bold"), f"  {differences.measure}: {scores}"))
            printer.print(_labelled_lines([(f"  {label}", text) for label, text in lines]))


def _marked_text(pieces: Marked, side: int, has_colours: bool) -> Text:
    text, (opening, closing) = Text(), ("", "") if has_colours else PLAIN_MARKS[side]
    for index, piece in enumerate(pieces):
        if index % 2:
            text.append(opening + piece + closing, COLOURS[side])
        else:
            text.append(piece)
    return text
