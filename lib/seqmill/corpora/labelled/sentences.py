"""`labelled-sentences`: a text and its label or rating in each row of a table, or of JSON lines."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import field_validator

from seqmill.corpora.labelled.labels import number_of, plain_label
from seqmill.corpora.labelled.tree import Tree, TreePart
from seqmill.corpora.table import Column, Delimiter, Table
from seqmill.errors import UserError, did_you_mean
from seqmill.files.lines import read_blocks
from seqmill.files.records import read_records
from seqmill.settings import File

Rows = Iterator[tuple[str, list[str] | None]]
"""Each row's place, and its text and label or None if it is blank."""

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_PLAIN_HEADERS = (["text", "label"], ["label", "text"])


class LabelledSentences(TreePart):
    """Sentences without a parse. Each gets a balanced tree, with its label at the root."""

    file: File
    """CSV, TSV or JSON lines, told apart by content."""
    text_column: Column = "text"
    """The sentences' column: its name, or in a table its number, counted from 1."""
    label_column: Column | None = "label"
    """The column of labels or ratings, or `null` if there is none."""
    bins: tuple[float, ...] = ()
    """Rising bounds that turn ratings into the classes 0, 1, ... A rating that equals a bound
    falls into the class below it."""
    delimiter: Delimiter | None = None
    """What separates cells. If unset it is what stands between the named columns, or a tab."""
    quoted: bool | None = None
    """Whether `"` encloses cells, as in CSV. If unset, it is detected as for `tsv`."""

    @field_validator("bins")
    @classmethod
    def _bounds_rise(cls, bins: tuple[float, ...]) -> tuple[float, ...]:
        if list(bins) != sorted(set(bins)):
            raise ValueError("each bound must be above the one before it")
        return bins

    @property
    def has_references(self) -> bool:
        return self.label_column is not None

    def read(self, skipped: Counter[str]) -> Iterator[Tree]:
        columns = {"text_column": self.text_column}
        if self.label_column is not None:
            columns["label_column"] = self.label_column
        is_json = _JSON_START.match(next(read_blocks(self.file.local, self.encoding), ""))
        for place, cells in self._objects(columns) if is_json else self._rows(columns):
            if not self.has_references:  # Even a blank row gets its line of output.
                yield Tree.of_sentence(cells[0] if cells else "", None, place)
            elif cells is None:
                skipped["blank row"] += 1
            else:
                yield Tree.of_sentence(cells[0], self._label(cells[1], place), place)

    def _rows(self, columns: dict[str, int | str]) -> Rows:
        path = self.file.local
        table = Table(path, self.encoding, self.delimiter, self.quoted, columns, _PLAIN_HEADERS)
        return ((f"{path}, line {line}", cells) for line, cells in table.rows())

    def _objects(self, columns: dict[str, int | str]) -> Rows:
        example = json.dumps({str(name): "..." for name in columns.values()}, ensure_ascii=False)
        for place, record in read_records(self.file.local, self.encoding, dict[str, Any], example):
            yield place, [_field(record, str(name), key, place) for key, name in columns.items()]

    def _label(self, cell: str, place: str) -> str | None:
        if not cell.strip():
            return None
        rating = number_of(cell)
        if self.bins:
            if rating is None:
                raise UserError(
                    f"{place}: the rating `{cell[:50]}` is no number, so `bins` cannot sort it. "
                    "Mend or empty the cell, or check `label_column`."
                )
            return str(bisect_left(self.bins, rating))
        if rating is not None and not rating.is_integer():
            raise UserError(
                f"{place}: the label `{cell.strip()}` is a rating, not a class. Give the bounds "
                "between classes, as in `bins: [2.5, 3.5]`."
            )
        return plain_label(cell)


def _field(record: dict[str, Any], name: str, key: str, place: str) -> str:
    if name not in record:
        raise UserError(f"{place}: there is no `{name}` (`{key}`). {did_you_mean(name, record)}")
    value = record[name]
    if isinstance(value, list | dict):
        raise UserError(f"{place}: `{name}` must be one text or number. Check `{key}`.")
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
