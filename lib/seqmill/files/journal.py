"""A journal of finished pieces of work, such as decoded batches, from which a job can resume.

Each process appends its pieces to its own file. So a job can resume with any number of processes,
and the files of several shards can be read as one journal.
"""

import os
import secrets
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from xxhash import xxh3_64_intdigest

from seqmill.errors import UserError

# A piece's number, its size, and a checksum of its content seeded by its number.
_HEADER = struct.Struct("<QQQ")


def append_pieces(folder: Path, pieces: Iterable[tuple[int, bytes]]) -> None:
    folder.mkdir(exist_ok=True)
    with (folder / f"{secrets.token_hex(8)}.pieces").open("wb") as file:
        for number, content in pieces:
            file.write(_HEADER.pack(number, len(content), xxh3_64_intdigest(content, number)))
            file.write(content)
            file.flush()


def saved_pieces(folder: Path) -> set[int]:
    """The numbers of the intact pieces. A piece that was cut short by a kill is removed."""
    numbers: set[int] = set()
    for path in folder.glob("*.pieces"):
        with path.open("rb") as file:
            end = 0
            for number, size, checksum in _headers(file):
                if xxh3_64_intdigest(file.read(size), number) != checksum:
                    break
                numbers.add(number)
                end = file.tell()
        # Leave an intact file alone: it may already be read-only, if its shard began to publish.
        if end < path.stat().st_size:
            os.truncate(path, end)
    return numbers


def read_pieces(folders: Iterable[Path]) -> Iterator[bytes]:
    """All pieces, in the order of their numbers."""
    places: dict[int, tuple[Path, int, int]] = {}
    for path in (path for folder in folders for path in folder.glob("*.pieces")):
        with path.open("rb") as file:
            places |= {number: (path, file.tell(), size) for number, size, _ in _headers(file)}
    for number in range(len(places)):
        if number not in places:
            raise UserError(
                f"piece {number + 1} of the job's saved work is missing. Redo the step with `-R`."
            )
        path, start, size = places[number]
        # Reopened for each piece, as there may be thousands of files.
        with path.open("rb") as file:
            file.seek(start)
            yield file.read(size)


def _headers(file: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """Yield each piece's header, with the file positioned at the start of that piece's content."""
    start, end = 0, file.seek(0, 2)
    while start + _HEADER.size <= end:
        file.seek(start)
        number, size, checksum = _HEADER.unpack(file.read(_HEADER.size))
        if (start := start + _HEADER.size + size) <= end:
            yield number, size, checksum
