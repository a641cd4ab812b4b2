"""Rows from JSON objects, one a line, all in one list, or all in one object."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from seqmill.data.corpora.tables.columns import Keys, Row, Wanted, find_columns, keys_within
from seqmill.data.corpora.tables.json_layouts import ROWS_TO_FIND_COLUMNS, Records, rows_within
from seqmill.errors import UserError
from seqmill.files.records import OnBroken, Value, read_values

_ABSENT = object()


def json_rows(
    path: Path, encoding: str | None, columns: Sequence[Wanted], on_broken: OnBroken
) -> Iterator[Row]:
    example = {str(column.names[0]): "..." for column in columns if not column.is_optional}
    remedy = f"Each line needs an object like {json.dumps(example, ensure_ascii=False)}"
    found: list[Keys] = [()] * len(columns)
    faults_at_start: list[UserError] | None = []
    for place, record in _records(read_values(path, encoding, remedy, on_broken), columns, path):
        try:
            if not isinstance(record, dict):
                raise UserError(f"{place}: found `{json.dumps(record):.50}`. {remedy}")
            cells = _cells(record, place, columns, found)
        except UserError as fault:
            if faults_at_start is None:
                on_broken(fault)
                continue
            faults_at_start.append(fault)
            if len(faults_at_start) == ROWS_TO_FIND_COLUMNS:
                break
            continue
        for earlier in faults_at_start or ():
            on_broken(earlier)
        faults_at_start = None
        yield place, cells
    if faults_at_start:
        raise faults_at_start[0]


def _records(values: Iterator[Value], columns: Sequence[Wanted], path: Path) -> Records:
    first = list(islice(values, 2))
    is_one_object = len(first) == 1 and not first[0].number_in_list and type(first[0].plain) is dict
    rows = rows_within(first[0].plain, columns, path) if is_one_object else None
    return rows or ((place, plain) for place, plain, _ in chain(first, values))


def _cells(
    record: dict[str, Any], place: str, columns: Sequence[Wanted], found: list[Keys]
) -> list[Any]:
    """The record's cells. `found` caches each column's keys, since searching for them is slow."""
    cells, searched = [], None
    for index, column in enumerate(columns):
        value = value_at(record, found[index])
        if value is _ABSENT and not found[index]:
            searched = searched or _search(tuple(columns), tuple(keys_within(record)))
            found[index] = searched[index]
            value = value_at(record, found[index])
        if value is _ABSENT and not column.is_optional:
            raise column.missing(place, keys_within(record))
        cells.append(None if value is _ABSENT else column.cell(value, place, found[index]))
    return cells


# Each row that lacks an optional column is searched, and most rows have the same keys.
_search = lru_cache(maxsize=64)(find_columns)


def value_at(value: Any, keys: Keys) -> Any:
    for key in keys:
        if value is None:
            return None
        if not isinstance(value, dict) or key not in value:
            return _ABSENT
        value = value[key]
    return value if keys else _ABSENT
