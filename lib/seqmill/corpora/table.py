"""Columns of a delimited table, as corpora are published or spreadsheets save them."""

import csv
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from seqmill.errors import UserError
from seqmill.files.lines import MAX_LINE_CHARS, read_lines

Row = tuple[int, list[str]]  # The line on which it starts, and its cells.

SAMPLE_LINES = 1000
HEADER_ROWS = 20

_DELIMITERS = "\t;,|"
_QUOTED_CELL = r'"(?:[^"]|"")*+(?:"|\Z)'  # The sample may end inside a cell.
_TAB_CELL = re.compile(rf"(?:{_QUOTED_CELL}(?![^\t\n])|[^\t\n]+)")


def _check_column(column: int | str) -> int | str:
    if isinstance(column, int) and column < 1:
        raise ValueError("columns are counted from 1")
    return column


Column = Annotated[int | str, AfterValidator(_check_column)]
Delimiter = Annotated[str, Field(pattern=r'^[^"\r\n]$')]


@dataclass(frozen=True)
class Table:
    path: Path
    encoding: str | None
    delimiter: str | None
    quoted: bool | None
    columns: Mapping[str, int | str]
    """Numbers or names, by the setting that gives them."""
    plain_headers: tuple[list[str], ...] = ()
    """How a first row may start to be a header, where columns are given by number."""

    def rows(self) -> Iterator[tuple[int, list[str] | None]]:
        """Each row's line, and its cells in `columns` or None if the whole row is blank."""
        lines = read_lines(self.path, self.encoding)
        sample = list(islice(lines, SAMPLE_LINES))
        if not sample:
            return
        delimiter, header_line, first_row = self._find_layout(sample)
        indices = [_index(column, first_row) for column in self.columns.values()]
        needed = max(indices) + 1
        # A cell past the last column means a delimiter in the text.
        width = len(first_row) if any(map(str.strip, first_row[needed:])) else needed
        most = width if header_line or width == needed else math.inf

        body = chain(sample[header_line:], lines)
        if self._is_quoted(sample[max(0, header_line - 1) :], delimiter):
            rows = self._quoted_rows(body, delimiter, header_line)
        else:
            rows = enumerate((text.split(delimiter) for text in body), header_line + 1)
        for line, cells in rows:
            if not any(map(str.strip, cells)):
                yield line, None
            elif len(cells) < needed or (len(cells) > most and any(map(str.strip, cells[width:]))):
                raise self._ragged(line, cells, width, delimiter)
            else:
                yield line, [cells[index] for index in indices]

    def _find_layout(self, sample: list[str]) -> tuple[str, int, list[str]]:
        """The delimiter, the header's line (0 if there is none), and the first row's cells."""
        names = [column for column in self.columns.values() if isinstance(column, str)]
        if not names:
            delimiter = self.delimiter or "\t"
            line, text = next((n, text) for n, text in enumerate([*sample, "_"], 1) if text.strip())
            cells = _split_heading(text, delimiter)
            is_header = any(cells[: len(header)] == header for header in self.plain_headers)
            return delimiter, line if is_header else 0, cells

        for line, text in enumerate(sample[:HEADER_ROWS], 1):  # A title may stand above it.
            for delimiter in self.delimiter or _DELIMITERS:
                cells = _split_heading(text, delimiter)
                if all(_heading(name) in cells for name in names):
                    if repeated := [name for name in names if cells.count(_heading(name)) > 1]:
                        raise UserError(
                            f"{self.path}, line {line}: several columns are named "
                            f"`{repeated[0]}`. Rename all but one."
                        )
                    return delimiter, line, cells
        raise UserError(
            f"{self.path}: none of the first {HEADER_ROWS} lines is a header with "
            f"{' and '.join(f'`{name}`' for name in names)}; line 1 is {sample[0][:200]!r}. "
            f"Set {self._column_keys} to names in the header, or to numbers."
        )

    @property
    def _column_keys(self) -> str:
        return " and ".join(f"`{key}`" for key in self.columns)

    def _is_quoted(self, sample: list[str], delimiter: str) -> bool:
        if self.quoted is not None:
            return self.quoted
        if delimiter != "\t":
            return True
        # Published TSV is not quoted, and its sentences often start with a quotation mark.
        cells = _TAB_CELL.findall("\n".join(sample))
        marked = [cell for cell in cells if '"' in cell]
        if not all(re.fullmatch(_QUOTED_CELL, cell) for cell in marked):
            return False
        if any("\n" in cell or "\t" in cell for cell in marked):
            return len({line.count("\t") for line in sample if line.strip()}) > 1
        is_evident = len(marked) == len(cells) or any('""' in cell[1:-1] for cell in marked)
        return is_evident and all(cell.count('"') % 2 == 0 for cell in marked)

    def _quoted_rows(self, lines: Iterator[str], delimiter: str, offset: int) -> Iterator[Row]:
        csv.field_size_limit(MAX_LINE_CHARS)
        ended = (line.replace("\r", " ") + "\n" for line in lines)
        reader = csv.reader(ended, delimiter=delimiter, strict=True, skipinitialspace=True)
        start = offset + 1
        try:
            for cells in reader:
                yield start, cells
                start = offset + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{self.path}, line {start}: a quoted cell is not closed properly ({error}). "
                "If quotation marks are part of the text, set `quoted: false`."
            ) from error

    def _ragged(self, line: int, cells: list[str], width: int, delimiter: str) -> UserError:
        return UserError(
            f"{self.path}, line {line}: expected {width} columns separated by "
            f"{delimiter!r}, but found {len(cells)} in {delimiter.join(cells)[:200]!r}. Mend the "
            f"line, or set `delimiter`, `quoted` (for cells that span lines), or "
            f"{self._column_keys} (by name, if a title stands above the header)."
        )


def _heading(name: str) -> str:
    return name.strip().strip('"').strip().casefold()


def _split_heading(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, strict=True))
    except csv.Error:  # Its quotation marks are text.
        cells = line.split(delimiter)
    return [_heading(cell) for cell in cells]


def _index(column: int | str, header: list[str]) -> int:
    return column - 1 if isinstance(column, int) else header.index(_heading(column))
