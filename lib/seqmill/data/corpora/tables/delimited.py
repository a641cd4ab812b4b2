"""Rows of CSV and TSV, as corpora are published or spreadsheets save them."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.tables import margins
from seqmill.data.corpora.tables.columns import Row, Wanted, settings_of
from seqmill.data.corpora.tables.headers import heading, is_header, misplaced_column
from seqmill.errors import UserError
from seqmill.files.lines import MAX_LINE_CHARS, read_blocks, read_lines
from seqmill.names import plain_name
from seqmill.wording import counted

SAMPLE_LINES = 1000
HEADER_ROWS = 20

_DELIMITERS = "\t;,|"
_PLAIN_HEADERS = (
    ["source", "target"],
    ["src", "tgt"],
    ["src", "trg"],
    ["text", "label"],
    ["label", "text"],
)
_QUOTED_CELL = r'"(?:[^"]|"")*+(?:"|\Z)'  # The sample may end inside a cell.
_TAB_CELL = re.compile(rf"(?:{_QUOTED_CELL}(?![^\t\n])|[^\t\n]+)")


class _Layout(NamedTuple):
    delimiter: str
    lines_above: int
    """How many lines come before the items: a title, a header or both."""
    first_row: list[str]
    """The header, or else the first item."""
    has_header: bool


@dataclass(frozen=True)
class Delimited:
    path: Path
    encoding: str | None
    delimiter: str | None
    quoted: bool | None
    header: bool | None
    columns: Sequence[Wanted]
    workspace: Workspace
    keep_blank: bool
    """Whether a blank row gives empty cells. Otherwise it is skipped and counted."""

    def rows(self) -> Iterator[Row]:
        sample = list(islice(read_lines(self.path, self.encoding), SAMPLE_LINES))
        if not sample:
            return
        layout = self._find_layout(sample)
        delimiter, lines_above, first_row, has_header = layout
        indices = [self._index(column, layout) for column in self.columns]
        needed = 1 + max(
            index
            for index, column in zip(indices, self.columns, strict=True)
            if index is not None and not column.is_optional
        )
        # A cell beyond the last column means that the text contains the delimiter.
        width = len(first_row) if any(map(str.strip, first_row[needed:])) else needed
        most = width if has_header or width == needed else math.inf

        prefix = f"{self.path}, line "
        last_heading = first_row[-1] if has_header and len(first_row) > 1 else None
        for line, cells in self._without_totals(sample, layout):
            count = len(cells)
            if not any(map(str.strip, cells)):
                if self.keep_blank:
                    yield f"{prefix}{line}", [""] * len(indices)
                else:
                    self.workspace.skipped["blank row"] += 1
            elif line == lines_above + 1 and has_header and margins.is_rule(cells):
                self.workspace.skipped["rule under the header"] += 1
            elif count < needed or (count > most and any(map(str.strip, cells[width:]))):
                self.workspace.on_broken(self._ragged(line, cells, width, delimiter))
            elif cells[-1] == last_heading and cells[1:] == first_row[1:]:
                self.workspace.skipped["repeated header"] += 1  # Left by joining files.
            else:
                picked = [None if i is None or i >= count else cells[i] for i in indices]
                yield f"{prefix}{line}", picked

    def _body(self, sample: list[str], layout: _Layout) -> Iterator[tuple[int, list[str]]]:
        """The line number and the cells of each row below the header."""
        delimiter, above = layout.delimiter, layout.lines_above
        lines = islice(read_lines(self.path, self.encoding), above, None)
        if self._is_quoted(sample[above - layout.has_header :], delimiter):
            return self._quoted_rows(lines, delimiter, above)
        return enumerate((text.split(delimiter) for text in lines), above + 1)

    def _without_totals(
        self, sample: list[str], layout: _Layout
    ) -> Iterator[tuple[int, list[str]]]:
        held: list[tuple[int, list[str]]] = []  # Until it is known whether they end the table.
        for row in self._body(sample, layout):
            if margins.looks_like_summary(row[1]) or (held and margins.is_blank(row[1])):
                held.append(row)
                if len(held) > HEADER_ROWS:
                    yield held.pop(0)
                continue
            if held:
                yield from held
                held.clear()
            yield row
        for line, cells in held:
            # Adding up every column of every table would be slow, so the rare case is read twice.
            rows = takewhile(lambda row: row[0] < held[0][0], self._body(sample, layout))
            verdict = margins.judge_summary(cells, (c for _, c in rows if not margins.is_blank(c)))
            if verdict == "item":
                yield line, cells
            elif verdict == "total":
                self.workspace.skipped["total row"] += 1
            else:
                fault = UserError(
                    f"{self.path}, line {line}: {layout.delimiter.join(cells)[:200]!r} may sum up "
                    "the table. Delete that row, or if it is an item, move it above another."
                )
                self.workspace.on_broken(fault)

    def _find_layout(self, sample: list[str]) -> _Layout:
        required = [column for column in self.columns if not column.is_optional]
        if named := [column for column in required if isinstance(column.names[0], str)]:
            return self._find_header(sample, named)
        delimiter = self.delimiter or "\t"
        rows = [_split(text, delimiter) for text in sample]
        title = self._title_lines(rows, required)
        line = next((n for n in range(title, len(sample)) if sample[n].strip()), title) + 1
        cells = rows[line - 1]
        if self.header is False or not (self.header or is_header(cells, required)):
            return _Layout(delimiter, title, cells, has_header=False)
        if not self.header:
            if fault := misplaced_column(cells, required):
                raise UserError(
                    f"{self.path}, line {line}: this is evidently a header, and {fault}. Set "
                    f"{settings_of(required)} to names in it, or `header: false` if it is data."
                )
            if [heading(cell) for cell in cells[:2]] not in _PLAIN_HEADERS:
                shown = " | ".join(cells)
                self.workspace.warn("a first row is taken for a header (see `header`)", shown)
        return _Layout(delimiter, line, cells, has_header=True)

    def _title_lines(self, rows: list[list[str]], required: list[Wanted]) -> int:
        """How many lines a title takes, in a table whose columns are given by number."""
        start = next((n for n, cells in enumerate(rows) if not margins.is_blank(cells[1:])), 0)
        title = rows[:start]
        if self.header is False or start > HEADER_ROWS or all(map(margins.is_blank, title)):
            return 0
        if not is_header(rows[start], required):
            if not margins.fills_several_columns(rows[start:]):
                return 0
            if not margins.is_set_apart(title):
                return 0 if self.header else self._unclear_title(title)
        self.workspace.skipped["title row"] += sum(not margins.is_blank(cells) for cells in title)
        return start

    def _unclear_title(self, title: list[list[str]]) -> int:
        for line, cells in enumerate(title, 1):
            if not margins.is_blank(cells):
                fault = UserError(
                    f"{self.path}, line {line}: {cells[0][:200]!r} stands alone in its row, as a "
                    "title would. Delete that line, or set `header: false` if it is an item."
                )
                self.workspace.on_broken(fault)
        return len(title)

    def _find_header(self, sample: list[str], named: list[Wanted]) -> _Layout:
        for line, text in enumerate(sample[:HEADER_ROWS], 1):  # A title may stand above it.
            for delimiter in self.delimiter or _DELIMITERS:
                cells = _split(text, delimiter)
                if all(_indices(column, cells) for column in named):
                    return _Layout(delimiter, line, cells, has_header=True)
        names = " and ".join(f"`{column.names[0]}`" for column in named)
        raise UserError(
            f"{self.path}: none of the first {HEADER_ROWS} lines is a header with {names}; line 1 "
            f"is {sample[0][:200]!r}. Set {settings_of(self.columns)} to names in the header, or "
            "to numbers."
        )

    def _index(self, column: Wanted, layout: _Layout) -> int | None:
        found = _indices(column, layout.first_row if layout.has_header else [])
        if len(found) > 1:
            raise UserError(
                f"{self.path}, line {layout.lines_above}: several columns are named "
                f"`{layout.first_row[found[0]].strip()}`. Rename all but one, or give "
                f"`{column.setting}` as a number."
            )
        return found[0] if found else None

    def _is_quoted(self, sample: list[str], delimiter: str) -> bool:
        if self.quoted is not None:
            return self.quoted
        if delimiter != "\t":
            return True
        if not any('"' in line for line in sample):
            sample = self._lines_from_first_quote()
        # Published TSV is not quoted, and its sentences often start with a quotation mark.
        cells = _TAB_CELL.findall("\n".join(sample))
        marked = [cell for cell in cells if '"' in cell]
        if not marked or not all(re.fullmatch(_QUOTED_CELL, cell) for cell in marked):
            return False
        if any("\n" in cell or "\t" in cell for cell in marked):
            return len({line.count("\t") for line in sample if line.strip()}) > 1
        is_evident = len(marked) == len(cells) or any('""' in cell[1:-1] for cell in marked)
        return is_evident and all(cell.count('"') % 2 == 0 for cell in marked)

    def _lines_from_first_quote(self) -> list[str]:
        """A spreadsheet quotes only the cells that need it, and the first may come late."""
        blocks, before = read_blocks(self.path, self.encoding), ""
        for block in blocks:
            if (position := block.find('"')) >= 0:
                text, position = before + block + next(blocks, ""), len(before) + position
                start = text.rfind("\n", 0, text.rfind("\n", 0, position)) + 1  # A line earlier.
                *lines, last = text[start:].replace("\r\n", "\n").split("\n", SAMPLE_LINES)
                return lines if "\n" in last or next(blocks, "") else [*lines, last]
            before = block
        return []

    def _quoted_rows(
        self, lines: Iterator[str], delimiter: str, offset: int
    ) -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(MAX_LINE_CHARS)
        ended = (line.replace("\r", " ") + "\n" for line in lines)
        reader = csv.reader(ended, delimiter=delimiter, strict=True, skipinitialspace=True)
        start = offset + 1
        try:
            for cells in reader:
                yield start, cells
                start = offset + reader.line_num + 1
        except csv.Error as error:  # Never skipped: the cell may have swallowed many rows.
            raise UserError(
                f"{self.path}, line {start}: a quoted cell is not closed properly ({error}). "
                "If quotation marks are part of the text, set `quoted: false`."
            ) from error

    def _ragged(self, line: int, cells: list[str], width: int, delimiter: str) -> UserError:
        return UserError(
            f"{self.path}, line {line}: expected {counted(width, 'column')} separated by "
            f"{delimiter!r}, but found {len(cells)} in {delimiter.join(cells)[:200]!r}. Fix the "
            "line, or set `delimiter`, `quoted` (for cells that span lines), or "
            f"{settings_of(self.columns)}."
        )


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True))
    except csv.Error:  # The quotation marks are part of the text.
        return line.split(delimiter)


def _indices(column: Wanted, header: list[str]) -> list[int]:
    """The places of the column's first name that the header has, in whatever form."""
    forms = {form: list(map(form, header)) for form in (heading, plain_name)}
    for name in column.names:
        if isinstance(name, int):
            return [name - 1]
        for form, cells in forms.items():
            if (wanted := form(name)) in cells:
                return [index for index, cell in enumerate(cells) if cell == wanted]
    return []
