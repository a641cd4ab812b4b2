"""Tables and differing items on the terminal. No text of the user's is read as markup."""

import shutil
import sys
from collections.abc import Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from seqmill.data.corpora.format import Item
from seqmill.files.tsv import printable
from seqmill.results.compare.differences import (
    Differences,
    Marked,
    given_texts,
    mark_differences,
)
from seqmill.results.compare.tables import SETTINGS, Column, Table
from seqmill.wording import counted

WIDTH, GAP = 100, 2
LONGEST_NAME = 32
"""A longer name is folded onto several lines, if the table would else be too wide."""
COLOURS = ("bold red", "bold green")
PLAIN_MARKS = (("[-", "-]"), ("{+", "+}"))  # As in `git diff --word-diff`.


class Printer:
    """Prints within 100 columns, or within the terminal if that is narrower."""

    def __init__(self) -> None:
        columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else WIDTH
        self.width = min(WIDTH, columns)
        self._console = Console(width=self.width, highlight=False)
        self.has_colours = self._console.color_system is not None and not self._console.no_color

    def print(self, shown: RenderableType = "") -> None:
        with self._console.capture() as captured:
            self._console.print(Text(shown) if isinstance(shown, str) else shown)
        print(*(line.rstrip(" ") for line in captured.get().split("\n")[:-1]), sep="\n")


def print_tables(tables: list[Table]) -> None:
    printer = Printer()
    for table in tables:
        printer.print(table.title)
        printer.print()
        _print_table(table, printer)
    notes = [note for table in tables for note in table.notes]
    for note in dict.fromkeys([*notes, *(each for table in tables for each in table.signatures)]):
        printer.print(note)


def _print_table(table: Table, printer: Printer) -> None:
    """A table that is too wide lists its settings below it, and then is cut into several."""
    names, *columns = table.columns
    settings = None
    if _width([names, *columns]) > printer.width and columns[-1].name == SETTINGS:
        settings = columns.pop()
    room = printer.width - min(_width([names]), LONGEST_NAME) - GAP
    for part in _parts_that_fit(columns, room):
        printer.print(_rich_table(names, part, printer.width))
        printer.print()
    if settings:
        rows = zip(names.cells, settings.cells, strict=True)
        listed = [(name.text, Text(cell.text)) for name, cell in rows if cell.text]
        printer.print(_labelled_lines(listed))
        printer.print()


def _parts_that_fit(columns: list[Column], room: int) -> Iterator[list[Column]]:
    part: list[Column] = []
    for column in columns:
        if part and _width([*part, column]) > room:
            yield part
            part = []
        part.append(column)
    yield part


def _width(columns: Sequence[Column]) -> int:
    return sum(map(_column_width, columns)) + GAP * (len(columns) - 1)


def _column_width(column: Column) -> int:
    heading = min(max(cell_len(column.name), cell_len(column.group)), LONGEST_NAME)
    return max(heading, *(text.cell_len for text in _texts(column)))


def _rich_table(names: Column, columns: list[Column], width: int) -> RichTable:
    # The box draws one space between two columns, and the padding adds the other.
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    room_for_names = max(1, min(_column_width(names), width - _width(columns) - GAP))
    for column in (names, *columns):
        table.add_column(
            Text(
                f"{column.group}\n{column.name}".lstrip("\n"),
                justify="left" if column.is_text else "right",
            ),
            overflow="fold",
            header_style="",
            max_width=room_for_names if column is names else _column_width(column),
        )
    for row in zip(*map(_aligned_texts, (names, *columns)), strict=True):
        table.add_row(*row)
    return table


def _aligned_texts(column: Column) -> list[Text]:
    """Numbers are moved to the right by hand, as rich would drop the padding at their end."""
    texts, width = _texts(column), _column_width(column)
    for text in () if column.is_text else texts:
        text.pad_left(width - text.cell_len)
    return texts


def _texts(column: Column) -> list[Text]:
    """The parts of the cells are padded, so that scores, spreads and intervals line up."""
    if column.is_text:
        return [Text(cell.text) for cell in column.cells]
    parts = [
        (
            cell.text,
            cell.mark,
            cell.spread and f" {cell.spread}",
            cell.interval and f" {cell.interval}",
        )
        for cell in column.cells
    ]
    widths = [max(map(len, part)) for part in zip(*parts, strict=True)]
    return [
        Text.assemble(
            " " * (widths[0] - len(score)),
            (score, "bold" if cell.is_best else ""),
            *map(str.ljust, rest, widths[1:]),
        )
        for cell, (score, *rest) in zip(column.cells, parts, strict=True)
    ]


def _labelled_lines(lines: Sequence[tuple[str, Text]]) -> RichTable:
    table = RichTable.grid(padding=(0, GAP, 0, 0))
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
    unscored = f", and {counted(differences.unscored, 'has', 'have')} no score" * bool(
        differences.unscored
    )
    printer.print(f"{title}: {counted(len(items), 'item')}, compared by {differences.measure}")
    printer.print(
        f"{names[0]} is ahead on {first_wins:,} and {names[1]} on {second_wins:,}. "
        f"{counted(differences.ties, 'scores', 'score')} the same{unscored}."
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
