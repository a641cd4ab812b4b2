"""Compressed streams, recognised by their first bytes and never silently cut short."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import zstandard

from seqmill.errors import UserError

BLOCK_BYTES = 1 << 20
MAX_ZSTD_WINDOW_BYTES = 1 << 31  # What `zstd --long=31` writes, as in the Reddit dumps.

_DAMAGE = (
    EOFError,
    OSError,
    zlib.error,
    lzma.LZMAError,
    zstandard.ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Turn each library's own complaint about broken data into one message."""
    try:
        yield
    except _DAMAGE as error:
        raise UserError(
            f"{path} is cut short or damaged ({error}). Download or copy it again."
        ) from error


class _Reader(io.RawIOBase):
    """A stream over a `read` function. Damage is reported here, where it is known which of
    several open files has it."""

    def __init__(self, read: Callable[[int], bytes], path: Path) -> None:
        self._read = read
        self._path = path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reporting_damage(self._path):
            data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _ZstdFile:
    """zstandard's own reader returns half a file in silence. This one watches frames end."""

    # zstandard returns all that its input unpacks to, which can be 32,768 times as much.
    _INPUT_BYTES = 4096

    def __init__(self, packed: IO[bytes]) -> None:
        self._pieces = self._unpack(packed)
        self._ready = bytearray()

    def read(self, size: int) -> bytes:
        while len(self._ready) < size and (piece := next(self._pieces, None)) is not None:
            self._ready += piece
        data = bytes(self._ready[:size])
        del self._ready[:size]
        return data

    def _unpack(self, packed: IO[bytes]) -> Iterator[bytes]:
        decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_ZSTD_WINDOW_BYTES)
        data = b""
        while data := data or packed.read(self._INPUT_BYTES):
            frame = decompressor.decompressobj()
            yield frame.decompress(data)
            while not frame.eof:
                if not (data := packed.read(self._INPUT_BYTES)):
                    raise EOFError("it ends inside a zstd frame")
                yield frame.decompress(data)
            data = frame.unused_data


_CODECS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _ZstdFile,  # pzstd opens with a skippable frame.
}
_MAX_LAYERS = 3  # Servers and browsers sometimes compress a compressed file again.


def buffered(stream: IO[bytes], path: Path) -> io.BufferedReader:
    """The stream with `peek` and fast small reads, its faults reported as damage to `path`."""
    return io.BufferedReader(_Reader(stream.read, path), BLOCK_BYTES)


def decompress(packed: IO[bytes], path: Path) -> io.BufferedReader:
    """The stream without its compression, if it has any. `path` is for messages."""
    stream = buffered(packed, path)
    for _ in range(_MAX_LAYERS + 1):
        head = stream.peek()
        codec = next((codec for magic, codec in _CODECS.items() if re.match(magic, head)), None)
        if codec is None:
            return stream
        stream = buffered(codec(stream), path)
    raise UserError(f"{path} is compressed more than {_MAX_LAYERS} times over. Unpack it first.")


@contextmanager
def open_decompressed(
    path: Path, on_read: Callable[[int], None] | None = None
) -> Iterator[io.BufferedReader]:
    """The file's bytes without their compression. An archive stays an archive.

    `on_read` is told the size of each piece that is read from the disk.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder, where one file is needed. Name a file inside it.")
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error

    def read(size: int) -> bytes:
        data = file.read(size)
        if on_read:
            on_read(len(data))
        return data

    with file:
        yield decompress(_Reader(read, path), path)
