"""`tsv`: a table with a pair in each row, as corpora are published or spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated

from pydantic import AfterValidator, Field

from seqmill.corpora.parallel.pair import Pair, PairPart, one_line
from seqmill.errors import UserError
from seqmill.files.lines import MAX_LINE_CHARS, read_lines
from seqmill.settings import File

Row = tuple[int, list[str]]  # The line on which it starts, and its cells.

SAMPLE_LINES = 1000
HEADER_ROWS = 20

_DELIMITERS = "\t;,|"
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_PLAIN_HEADERS = (["source", "target"], ["src", "tgt"], ["src", "trg"])


def _check_column(column: int | str) -> int | str:
    if isinstance(column, int) and column < 1:
        raise ValueError("columns are counted from 1")
    return column


Column = Annotated[int | str, AfterValidator(_check_column)]


class Tsv(PairPart):
    """A table with one pair a row."""

    file: File
    """The table."""
    source_column: Column = 1
    """The sources' column: its number, counted from 1, or its name in the header."""
    target_column: Column | None = 2
    """The translations' column, or `null` if there is none."""
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    """What separates cells. If unset it is a tab, or what stands between the named columns."""
    quoted: bool | None = None
    """Whether `"` encloses cells, as in CSV. If unset, tab-separated text keeps its quotation
    marks, unless its first 1,000 lines are evidently quoted by a spreadsheet."""

    @property
    def has_references(self) -> bool:
        return self.target_column is not None

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        lines = read_lines(self.file.local, self.encoding)
        sample = list(islice(lines, SAMPLE_LINES))
        if not sample:
            return
        delimiter, header_line, first_row = self._find_layout(sample)
        source = _index(self.source_column, first_row)
        target = _index(self.target_column or self.source_column, first_row)
        needed = max(source, target) + 1
        # Where the text's columns are the last, a further cell means a delimiter in the text.
        is_closed = not any(map(str.strip, first_row[needed:]))
        has_references = self.has_references

        body = chain(sample[header_line:], lines)
        if self._is_quoted(sample, delimiter):
            rows = self._quoted_rows(body, delimiter, header_line)
        else:
            rows = enumerate((text.split(delimiter) for text in body), header_line + 1)
        for line, cells in rows:
            if len(cells) != needed:
                if not any(map(str.strip, cells)):
                    cells = [""] * needed
                elif len(cells) < needed or (is_closed and any(map(str.strip, cells[needed:]))):
                    raise self._ragged(line, cells, needed, delimiter)
            yield Pair(one_line(cells[source]), one_line(cells[target]) if has_references else None)

    def _find_layout(self, sample: list[str]) -> tuple[str, int, list[str]]:
        """The delimiter, the header's line (0 if there is none), and the first row's cells."""
        columns = (self.source_column, self.target_column)
        names = [column for column in columns if isinstance(column, str)]
        if not names:
            delimiter = self.delimiter or "\t"
            line, text = next((n, text) for n, text in enumerate([*sample, "_"], 1) if text.strip())
            cells = _split_heading(text, delimiter)
            return delimiter, line if cells[:2] in _PLAIN_HEADERS else 0, cells

        for line, text in enumerate(sample[:HEADER_ROWS], 1):  # A title may stand above it.
            for delimiter in self.delimiter or _DELIMITERS:
                cells = _split_heading(text, delimiter)
                if all(_heading(name) in cells for name in names):
                    if repeated := [name for name in names if cells.count(_heading(name)) > 1]:
                        raise UserError(
                            f"{self.file.local}, line {line}: several columns are named "
                            f"`{repeated[0]}`. Rename all but one."
                        )
                    return delimiter, line, cells
        raise UserError(
            f"{self.file.local}: none of the first {HEADER_ROWS} lines is a header with "
            f"{' and '.join(f'`{name}`' for name in names)}; line 1 is {sample[0][:200]!r}. "
            "Set `source_column` and `target_column` to names in the header, or to numbers."
        )

    def _is_quoted(self, sample: list[str], delimiter: str) -> bool:
        if self.quoted is not None:
            return self.quoted
        if delimiter != "\t":
            return True
        # Published TSV is not quoted, and its sentences often start with a quotation mark.
        cells = [cell for line in sample for cell in line.split("\t") if cell]
        marked = [cell for cell in cells if '"' in cell]
        is_evident = len(marked) == len(cells) or any('""' in cell[1:-1] for cell in marked)
        return is_evident and all(map(_QUOTED_CELL.fullmatch, marked))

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
                f"{self.file.local}, line {start}: a quoted cell is not closed properly ({error}). "
                "If quotation marks are part of the text, set `quoted: false`."
            ) from error

    def _ragged(self, line: int, cells: list[str], needed: int, delimiter: str) -> UserError:
        return UserError(
            f"{self.file.local}, line {line}: expected {needed} columns separated by "
            f"{delimiter!r}, but found {len(cells)} in {delimiter.join(cells)[:200]!r}. Mend the "
            "line, or set `delimiter`, `quoted` (for cells that span lines), or `source_column` "
            "and `target_column` (by name, if a title stands above the header)."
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
