"""Rows from JSON objects, one a line, all in one list, or all in one object.

NaN is read as null, and an unpaired surrogate (half of an emoji) is removed.
"""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from seqmill.data.corpora.tables.columns import (
    Keys,
    Row,
    Wanted,
    as_text,
    find_columns,
    keys_within,
)
from seqmill.errors import UserError
from seqmill.files.records import OnBroken, Value, read_values
from seqmill.names import meant_by

# If this many objects at the start of a table all lack a column, its name is taken to be wrong.
ROWS_TO_FIND_COLUMNS = 20

Records = Iterator[tuple[str, Any]]
"""Each row's place, and its object."""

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
    rows = _rows_within(first[0].plain, columns, path) if is_one_object else None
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


def _rows_within(table: dict[str, Any], columns: Sequence[Wanted], path: Path) -> Records | None:
    """Of a table in one object, as pandas and SpeechBrain write it. None if it is a single row."""
    required = [column for column in columns if not column.is_optional]
    if _is_by_column(table, required):
        return _by_column(table, required, path)
    first_values = list(islice(table.values(), ROWS_TO_FIND_COLUMNS))
    holds_objects = bool(table) and all(isinstance(value, dict) for value in first_values)
    is_by_id = holds_objects and (
        len(table) > ROWS_TO_FIND_COLUMNS or all(_has_columns(v, required) for v in first_values)
    )
    if not is_by_id and _has_columns(table, required):
        return None
    if isinstance(table.get("columns"), list) and isinstance(table.get("data"), list):
        return _below_header(table["columns"], table["data"], path)
    lists = [
        key
        for key, value in table.items()
        if isinstance(value, list)
        and any(_has_columns(row, required) for row in value[:ROWS_TO_FIND_COLUMNS])
    ]
    if len(lists) > 1:
        raise UserError(
            f"{path} holds several tables: {', '.join(lists[:10])}. Save each in a file of its own."
        )
    if lists:
        return ((f"{path}, entry {n}", row) for n, row in enumerate(table[lists[0]], 1))
    if holds_objects:
        return ((f"{path}, entry `{key}`", _with_id(row, key)) for key, row in table.items())
    return None


def _has_columns(row: Any, required: Sequence[Wanted]) -> bool:
    return isinstance(row, dict) and all(find_columns(required, keys_within(row)))


def _is_by_column(table: dict[str, Any], required: Sequence[Wanted]) -> bool:
    """Whether each column is a list of cells, or an object of cells by their row's name."""
    found = find_columns(required, ((key,) for key in table))
    if not all(found) or {type(table[keys[0]]) for keys in found} not in ({list}, {dict}):
        return False
    # A lone column of turns or of audio holds a list or an object in a single row too.
    return len(required) > 1 or required[0].convert is as_text or "0" in table[found[0][0]]


def _by_column(table: dict[str, Any], required: Sequence[Wanted], path: Path) -> Records:
    cells = {
        name: column if isinstance(column, dict) else dict(enumerate(column, 1))
        for name, column in table.items()
        if isinstance(column, dict | list)
    }
    first, *others = (keys[0] for keys in find_columns(required, ((key,) for key in table)))
    for name in others:
        if cells[name].keys() != cells[first].keys():
            raise UserError(
                f"{path}: the columns `{first}` and `{name}` have different rows, "
                f"{len(cells[first]):,} and {len(cells[name]):,}. Give each a cell in every row."
            )
    whole = {name: column for name, column in cells.items() if column.keys() == cells[first].keys()}
    for row in cells[first]:
        yield f"{path}, row {row}", {name: column[row] for name, column in whole.items()}


def _below_header(header: list[Any], rows: list[Any], path: Path) -> Records:
    if repeated := [name for name in header if header.count(name) > 1]:
        raise UserError(f"{path}: several columns are named `{repeated[0]}`. Rename all but one.")
    for number, row in enumerate(rows, 1):
        if isinstance(row, list) and len(row) == len(header):
            row = dict(zip(map(str, header), row, strict=True))
        yield f"{path}, row {number}", row


def _with_id(row: Any, key: str) -> Any:
    return row | {"id": key} if isinstance(row, dict) and not meant_by("id", row) else row
