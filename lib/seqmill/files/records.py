"""Files of JSON objects: one a line, or all in one list."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from seqmill.errors import UserError
from seqmill.files.lines import read_lines, read_text

MAX_LIST_CHARS = 1_000_000_000

Record = TypeVar("Record")


def read_records(
    path: Path, encoding: str | None, record: type[Record], example: str
) -> Iterator[tuple[str, Record]]:
    """Each object with its place. A fault is explained by `example`, a right one."""
    place = str(path)
    try:
        lines = (pair for pair in enumerate(read_lines(path, encoding), 1) if pair[1].strip())
        if (first := next(lines, None)) is None:
            return
        if first[1].lstrip().startswith("["):
            objects: list[Any] = msgspec.json.decode(read_text(path, encoding, MAX_LIST_CHARS))
            for number, plain in enumerate(objects, 1):
                place = f"{path}, entry {number}"
                yield place, msgspec.convert(plain, record, strict=False)
            return
        decoder = msgspec.json.Decoder(record, strict=False)
        for number, line in chain([first], lines):
            place = f"{path}, line {number}"
            yield place, decoder.decode(line.lstrip("\ufeff"))
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{place}: {error}. Each line needs an object like {example}") from None
