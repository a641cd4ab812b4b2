"""Kaldi's archives of vectors, such as i-vectors."""

import math
import struct
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

from seqmill.data.corpora.speech.tables import read_table
from seqmill.errors import UserError
from seqmill.files.streams import open_binary

MAX_SIZE = 1 << 16
MAX_KEY_BYTES = 1024
REMEDY = "Write the archive with Kaldi's ivector-extract or copy-vector."

_TYPES = {b"\0BFV \4": "f", b"\0BDV \4": "d"}

Vector = tuple[float, ...]


def read_vectors(path: Path, encoding: str | None = None) -> dict[str, Vector]:
    """The vectors of a binary or text archive, by key."""
    with open_binary(path) as stream:
        is_binary = stream.peek().partition(b" ")[2].startswith(b"\0B")
        entries = _binary(stream, path, encoding) if is_binary else _text(path, encoding)
        vectors: dict[str, Vector] = {}
        for key, vector in entries:
            if key in vectors:
                raise UserError(f"{path}: `{key}` has two vectors. Keep one.")
            if not all(map(math.isfinite, vector)):
                raise UserError(f"{path}: the vector of `{key}` holds NaN or infinity. {REMEDY}")
            vectors[key] = vector
    return vectors


def _text(path: Path, encoding: str | None) -> Iterator[tuple[str, Vector]]:
    for key, row in read_table(path, encoding).items():
        try:
            if not (row.value.startswith("[") and row.value.endswith("]")):
                raise ValueError
            yield key, tuple(map(float, row.value[1:-1].split()))
        except ValueError:
            raise UserError(
                f"{row.place}: found `{key} {row.value[:40]}` instead of a vector such as "
                f"`speaker1 [ 0.5 -1.2 ]`. {REMEDY}"
            ) from None


def _binary(
    stream: BufferedReader, path: Path, encoding: str | None
) -> Iterator[tuple[str, Vector]]:
    while stream.peek(1):
        key = b""
        while (byte := stream.read(1)) not in b" " and len(key) < MAX_KEY_BYTES:
            key += byte
        try:
            code, (size,) = _TYPES[stream.read(6)], struct.unpack("<I", stream.read(4))
            layout = struct.Struct(f"<{size}{code}")
            content = stream.read(layout.size if size <= MAX_SIZE else 0)
            yield key.decode(encoding or "utf-8"), layout.unpack(content)
        except (KeyError, struct.error, UnicodeError):
            raise UserError(
                f"{path}: no complete vector follows "
                f"`{key[:80].decode(errors='backslashreplace')}`. The archive is cut short, or "
                f"holds matrices, such as online i-vectors. {REMEDY}"
            ) from None
