"""Work that is done in numbered pieces, and saved piece by piece.

Each process appends its pieces to a file of its own. So a job that is stopped goes on where it was,
with any number of processes, and the files of several shards can be read as one journal.
"""

import os
import secrets
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from xxhash import xxh3_64_intdigest

from seqmill.errors import UserError

_HEADER = struct.Struct("<QQQ")  # A piece's number, its size, and the checksum of both and itself.


def append_pieces(folder: Path, pieces: Iterable[tuple[int, bytes]]) -> None:
    folder.mkdir(exist_ok=True)
    with (folder / f"{secrets.token_hex(8)}.pieces").open("wb") as file:
        for number, content in pieces:
            file.write(_HEADER.pack(number, len(content), xxh3_64_intdigest(content, number)))
            file.write(content)
            file.flush()


def saved_pieces(folder: Path) -> set[int]:
    """The numbers of the pieces that are whole. One that a kill has cut short is done again."""
    numbers: set[int] = set()
    for path in folder.glob("*.pieces"):
        with path.open("rb") as file:
            end = 0
            for number, size, checksum in _headers(file):
                if xxh3_64_intdigest(file.read(size), number) != checksum:
                    break
                numbers.add(number)
                end = file.tell()
        if end < path.stat().st_size:  # A whole file is read-only once a shard begins to publish.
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
            raise UserError(f"piece {number + 1} of its work is missing. Redo the step with `-R`.")
        path, start, size = places[number]
        with path.open("rb") as file:  # Each time anew, as there may be thousands of files.
            file.seek(start)
            yield file.read(size)


def _headers(file: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """After each, the file stands at the start of its piece."""
    start, end = 0, file.seek(0, 2)
    while start + _HEADER.size <= end:
        file.seek(start)
        number, size, checksum = _HEADER.unpack(file.read(_HEADER.size))
        if (start := start + _HEADER.size + size) <= end:
            yield number, size, checksum
