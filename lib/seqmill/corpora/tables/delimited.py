"""Rows of CSV and TSV, as corpora are published or spreadsheets save them."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from seqmill.corpora.format import Workspace
from seqmill.corpora.tables.columns import Row, Wanted, settings_of
from seqmill.corpora.tables.headers import heading, is_header, misplaced_column
from seqmill.errors import UserError
from seqmill.files.lines import MAX_LINE_CHARS, read_blocks, read_lines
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
    header_line: int
    """0 if there is no header."""
    first_row: list[str]


@dataclass(frozen=True)
class Delimited:
    path: Path
    encoding: str | None
    delimiter: str | None
    quoted: bool | None
    header: bool | None
    columns: Sequence[Wanted]

    def rows(self, workspace: Workspace, skipped: Counter[str]) -> Iterator[Row]:
        lines = read_lines(self.path, self.encoding)
        sample = list(islice(lines, SAMPLE_LINES))
        if not sample:
            return
        delimiter, header_line, first_row = self._find_layout(sample, workspace)
        indices = [_index(column, first_row) for column in self.columns]
        needed = 1 + max(
            index
            for index, column in zip(indices, self.columns, strict=True)
            if index is not None and not column.is_optional
        )
        # A cell beyond the last column means that the text contains the delimiter.
        width = len(first_row) if any(map(str.strip, first_row[needed:])) else needed
        most = width if header_line or width == needed else math.inf

        body = chain(sample[header_line:], lines)
        if self._is_quoted(sample[max(0, header_line - 1) :], delimiter):
            rows = self._quoted_rows(body, delimiter, header_line)
        else:
            rows = enumerate((text.split(delimiter) for text in body), header_line + 1)
        prefix = f"{self.path}, line "
        last_heading = first_row[-1] if header_line and len(first_row) > 1 else None
        for line, cells in rows:
            count = len(cells)
            if not any(map(str.strip, cells)):
                yield f"{prefix}{line}", None
            elif count < needed or (count > most and any(map(str.strip, cells[width:]))):
                workspace.on_broken(self._ragged(line, cells, width, delimiter))
            elif cells[-1] == last_heading and cells[1:] == first_row[1:]:
                skipped["repeated header"] += 1  # Left by joining files.
            else:
                picked = [None if i is None or i >= count else cells[i] for i in indices]
                yield f"{prefix}{line}", picked

    def _find_layout(self, sample: list[str], workspace: Workspace) -> _Layout:
        required = [column for column in self.columns if not column.is_optional]
        if named := [column for column in required if isinstance(column.names[0], str)]:
            return self._find_header(sample, named)
        delimiter = self.delimiter or "\t"
        line, text = next((n, text) for n, text in enumerate([*sample, "_"], 1) if text.strip())
        cells = _split(text, delimiter)
        if self.header is not None:
            return _Layout(delimiter, line if self.header else 0, cells)
        if not is_header(cells):
            return _Layout(delimiter, 0, cells)
        if fault := misplaced_column(cells, required):
            raise UserError(
                f"{self.path}, line {line}: this is evidently a header, and {fault}. Set "
                f"{settings_of(required)} to names in it, or `header: false` if it is data."
            )
        if [heading(cell) for cell in cells[:2]] not in _PLAIN_HEADERS:
            workspace.warn("a first row is taken for a header (see `header`)", " | ".join(cells))
        return _Layout(delimiter, line, cells)

    def _find_header(self, sample: list[str], named: list[Wanted]) -> _Layout:
        for line, text in enumerate(sample[:HEADER_ROWS], 1):  # A title may stand above it.
            for delimiter in self.delimiter or _DELIMITERS:
                cells = _split(text, delimiter)
                if any(_index(column, cells) is None for column in named):
                    continue
                headings = list(map(heading, cells))
                for name in (str(name) for column in named for name in column.names):
                    if headings.count(heading(name)) > 1:
                        raise UserError(
                            f"{self.path}, line {line}: several columns are named `{name}`. "
                            "Rename all but one."
                        )
                return _Layout(delimiter, line, cells)
        names = " and ".join(f"`{column.names[0]}`" for column in named)
        raise UserError(
            f"{self.path}: none of the first {HEADER_ROWS} lines is a header with {names}; line 1 "
            f"is {sample[0][:200]!r}. Set {settings_of(self.columns)} to names in the header, or "
            "to numbers."
        )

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
            f"{settings_of(self.columns)} (by name, if there is a title above the header)."
        )


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True))
    except csv.Error:  # The quotation marks are part of the text.
        return line.split(delimiter)


def _index(column: Wanted, header: list[str]) -> int | None:
    headings = list(map(heading, header))
    for name in column.names:
        if isinstance(name, int):
            return name - 1
        for spellings in (headings, [re.sub("[ -]", "_", each) for each in headings]):
            if heading(name) in spellings:  # `Speaker ID` is `speaker_id` too.
                return spellings.index(heading(name))
    return None
