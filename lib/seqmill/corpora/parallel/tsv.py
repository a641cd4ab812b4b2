"""`tsv`: a table with a pair in each row, as corpora are published or spreadsheets save them."""

from collections import Counter
from collections.abc import Iterator

from seqmill.corpora.parallel.pair import Pair, PairPart, one_line
from seqmill.corpora.table import Column, Delimiter, Table
from seqmill.settings import File

_PLAIN_HEADERS = (["source", "target"], ["src", "tgt"], ["src", "trg"])


class Tsv(PairPart):
    """A table with one pair a row."""

    file: File
    """The table."""
    source_column: Column = 1
    """The sources' column: its number, counted from 1, or its name in the header."""
    target_column: Column | None = 2
    """The translations' column, or `null` if there is none."""
    delimiter: Delimiter | None = None
    """What separates cells. If unset it is a tab, or what stands between the named columns."""
    quoted: bool | None = None
    """Whether `"` encloses cells, as in CSV. If unset, tab-separated text keeps its quotation
    marks, unless its first 1,000 lines are evidently quoted by a spreadsheet."""

    @property
    def has_references(self) -> bool:
        return self.target_column is not None

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        columns = {"source_column": self.source_column}
        if self.target_column is not None:
            columns["target_column"] = self.target_column
        table = Table(
            self.file.local, self.encoding, self.delimiter, self.quoted, columns, _PLAIN_HEADERS
        )
        blank = [""] * len(columns)
        for _, cells in table.rows():
            yield Pair.of(*map(one_line, cells or blank))
