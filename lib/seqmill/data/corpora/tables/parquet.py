"""Rows of a Parquet file. Only the wanted columns are read, a few megabytes at a time."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from seqmill.data.corpora.tables.columns import Keys, Row, Wanted, find_columns
from seqmill.errors import UserError
from seqmill.files.compression import BLOCK_BYTES, reporting_damage
from seqmill.files.kinds import PARQUET_MAGIC
from seqmill.files.records import OnBroken
from seqmill.files.streams import open_binary

BATCH_BYTES = 4 << 20
MAX_BATCH_ROWS = 4096


def parquet_rows(path: Path, columns: Sequence[Wanted], on_broken: OnBroken) -> Iterator[Row]:
    with _opened(path) as file:
        found = _find(columns, file.schema_arrow, path)
        names = list(dict.fromkeys(keys[0] for keys in found if keys))
        prefix, number = f"{path}, row ", 0
        for batch in _batches(file, names):
            for values in zip(*(_values(batch, keys) for keys in found), strict=True):
                number += 1
                place = f"{prefix}{number}"
                try:
                    cells = [
                        column.cell(value, place, keys) if keys else None
                        for column, value, keys in zip(columns, values, found, strict=True)
                    ]
                except UserError as fault:
                    on_broken(fault)
                else:
                    yield place, cells


def holds_bytes_in_every_row(path: Path, column: Wanted) -> bool:
    """Whether the column has embedded files and no paths, as far as the file's footer tells."""
    with _opened(path) as file:
        name = ".".join(_find([column], file.schema_arrow, path)[0])
        leaves = [file.schema.column(index) for index in range(len(file.schema))]
        for index, leaf in enumerate(leaves):
            if leaf.path == name and leaf.physical_type == "BYTE_ARRAY":
                return leaf.logical_type.type == "NONE"
            if leaf.path == f"{name}.bytes":
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                counts = (group.column(index).statistics for group in groups)
                return all(each and each.has_null_count and not each.null_count for each in counts)
    return False


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack:
        source: IO[bytes] = stack.enter_context(path.open("rb"))
        if source.read(len(PARQUET_MAGIC)) != PARQUET_MAGIC:
            # It is compressed or in an archive, and Parquet is read from its end.
            source = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(stack.enter_context(open_binary(path)), source, BLOCK_BYTES)
        with reporting_damage(path, pa.ArrowException, UnicodeError):
            yield pq.ParquetFile(source, buffer_size=BLOCK_BYTES, pre_buffer=False)


def _batches(file: pq.ParquetFile, names: list[str]) -> Iterator[pa.RecordBatch]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        fitting = BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
        rows = min(max(1, fitting), MAX_BATCH_ROWS)
        yield from file.iter_batches(rows, [index], names, use_threads=False)


def _find(columns: Sequence[Wanted], schema: pa.Schema, path: Path) -> list[Keys]:
    available = list(_keys_within(schema))
    found = find_columns(columns, available)
    for index, column in enumerate(columns):
        for number in column.names:
            if isinstance(number, int) and number <= len(schema):
                found[index] = (schema.names[number - 1],)
        if not (found[index] or column.is_optional):
            raise column.missing(str(path), available)
        if available.count(found[index]) > 1:
            raise UserError(
                f"{path}: several columns are named `{found[index][-1]}`. Rename all but one."
            )
    return found


def _keys_within(fields: Iterable[pa.Field], outer: Keys = ()) -> Iterator[Keys]:
    for field in fields:
        yield (*outer, field.name)
        if pa.types.is_struct(field.type):
            yield from _keys_within(field.type, (*outer, field.name))


def _values(batch: pa.RecordBatch, keys: Keys) -> list[Any]:
    if not keys:
        return [None] * len(batch)
    array = batch[keys[0]]
    for key in keys[1:]:
        array = array.flatten()[array.type.get_field_index(key)]  # Unlike `field`, it keeps nulls.
    return array.to_pylist()
