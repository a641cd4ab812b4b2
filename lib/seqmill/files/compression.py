"""Decompression, detected by a file's first bytes. A truncated stream is always an error."""

import bz2
import gzip
import io
import lzma
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from seqmill.errors import UserError
from seqmill.files.kinds import refuse_placeholder

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 1 << 20
MAX_ZSTD_WINDOW_LOG = 31  # 2 GiB, which `zstd --long=31` writes, as in the Reddit dumps.

OnRead = Callable[[int], None] | None
"""Is called with the size of each block that is read from the disk."""

_DAMAGE = (
    EOFError,
    OSError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


@contextmanager
def reporting_damage(path: Path, *others: type[Exception]) -> Iterator[None]:
    """Turn the errors that different libraries raise for damaged data into one UserError."""
    try:
        yield
    except _DAMAGE + others as error:
        raise UserError(
            f"{path} is cut short or damaged ({error}). Download or copy it again."
        ) from error


class _Reader(io.RawIOBase):
    """A stream that reports damage to `path`. Only here is it known which of several open files
    has it."""

    def __init__(self, stream: Any, path: Path, on_read: OnRead = None) -> None:
        self._stream, self._path, self._on_read = stream, path, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reporting_damage(self._path):
            size = self._stream.readinto(buffer)
        if self._on_read:
            self._on_read(size)
        return size


def _open_zstd(packed: IO[bytes]) -> Any:
    options = {zstd.DecompressionParameter.window_log_max.value: MAX_ZSTD_WINDOW_LOG}
    return zstd.open(packed, options=options)


_CODECS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _open_zstd,  # pzstd opens with a skippable frame.
}
_MAX_LAYERS = 3  # Servers and browsers sometimes compress a compressed file again.


def buffered(stream: Any, path: Path) -> io.BufferedReader:
    """The stream with `peek` and fast small reads, its faults reported as damage to `path`."""
    return io.BufferedReader(_Reader(stream, path), BLOCK_BYTES)


def decompress(packed: Any, path: Path) -> io.BufferedReader:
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
def open_decompressed(path: Path, on_read: OnRead = None) -> Iterator[io.BufferedReader]:
    """Open the file and decompress it. An archive is not unpacked."""
    if path.is_dir():
        raise UserError(f"{path} is a folder, where one file is needed. Name a file inside it.")
    if "*" in path.name and not path.exists():
        raise UserError(f"{path} is a pattern, where one file is needed. List each as a part.")
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    with file:
        stream = decompress(_Reader(file, path, on_read), path)
        refuse_placeholder(path, stream.peek())
        yield stream
