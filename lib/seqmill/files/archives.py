"""Zip and tar archives, read in one pass and unpacked only below a given folder."""

import shutil
import tarfile
import unicodedata
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from stat import S_ISLNK
from typing import IO, Self, cast

from seqmill.errors import UserError
from seqmill.files.compression import BLOCK_BYTES, buffered, open_decompressed, reporting_damage

MAX_UNPACKED_BYTES = 1 << 40
NAMES_SHOWN = 5


@dataclass(frozen=True)
class Member:
    """A file in an archive. It can be opened only until the next member is read."""

    name: str
    size_bytes: int
    is_regular: bool
    open: Callable[[], IO[bytes]]


def is_archive(head: bytes) -> bool:
    """Whether these first bytes, after any decompression, open a zip or a tar archive."""
    return _is_zip(head) or head[257:265].startswith((b"ustar\0", b"ustar  \0"))


def members(archive: Path) -> Generator[Member, None, None]:
    """The archive's files in stored order, without folders and macOS's metadata files."""
    with open_decompressed(archive) as stream:
        head = stream.peek()
        if not is_archive(head):
            raise UserError(f"{archive} is not a zip or tar archive. Leave out `member`.")
        with reporting_damage(archive):
            for member in _zip_members(archive) if _is_zip(head) else _tar_members(stream):
                inner = PurePosixPath(member.name)
                if inner.is_absolute() or ".." in inner.parts:
                    raise UserError(
                        f"{archive}: the member `{member.name}` points outside the archive's "
                        "folder. Pack the files again with relative paths."
                    )
                if not _is_macos_metadata(inner):
                    yield member


def extract(archive: Path, member: str, folder: Path) -> list[Path]:
    """Unpack the files that `member` selects into `folder`, and return their paths, sorted.

    `member` is a file's name, a folder, or a pattern whose `*` may span folders. After a failure,
    all unpacked files are removed.
    """
    folder.mkdir(parents=True, exist_ok=True)
    written: set[Path] = set()
    try:
        with closing(_picked(archive, member, shutil.disk_usage(folder).free)) as picked:
            for entry in picked:
                target = folder / entry.name
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    written.add(target)
                    shutil.copyfileobj(open_member(archive, entry), file, BLOCK_BYTES)
    except BaseException as error:
        for target in written:
            target.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise UserError(f"{archive} cannot be unpacked into {folder}: {error}.") from error
        raise
    return sorted(written)


def open_member(archive: Path, member: Member) -> IO[bytes]:
    """The member's bytes as they are stored."""
    if not member.is_regular:
        raise UserError(
            f"{archive}: the member `{member.name}` is a link or a device, not a file. "
            "Set `member` so that it picks real files only."
        )
    with reporting_damage(archive):
        try:
            return buffered(member.open(), archive)
        except RuntimeError as error:  # What zipfile raises for a password or an unknown method.
            raise UserError(
                f"{archive}: the member `{member.name}` is encrypted or packed by a method that "
                "cannot be read here. Unpack it yourself and name the file by its path."
            ) from error


def _picked(archive: Path, wanted: str, free_bytes: int) -> Generator[Member, None, None]:
    pattern = _plain_name(wanted).replace("[", "[[]").replace("?", "[?]")
    pattern = "*" if pattern == "." else pattern
    others: list[str] = []
    total_bytes = count = 0
    for member in members(archive):
        if not (fnmatchcase(member.name, pattern) or fnmatchcase(member.name, f"{pattern}/*")):
            others.append(member.name)
            continue
        total_bytes += member.size_bytes
        if total_bytes > min(MAX_UNPACKED_BYTES, free_bytes):
            raise UserError(
                f"{archive}: `member: {wanted}` unpacks to {total_bytes:,} bytes or more. The "
                f"limit is {MAX_UNPACKED_BYTES:,}, and the disk has {free_bytes:,} free. "
                "Pick fewer files, or make room."
            )
        count += 1
        yield member
    if not count:
        raise UserError(f"{archive} holds no `{wanted}`. {_suggest(wanted, others)}")


def _suggest(wanted: str, names: list[str]) -> str:
    if not names:
        return "It is empty."
    # The usual mistake is to leave out the archive's top folder.
    near = [name for name in names if fnmatchcase(name, f"*/{wanted}")]
    near = near or get_close_matches(wanted, names[:10_000], n=NAMES_SHOWN, cutoff=0.3) or names
    return (
        "Set `member` to a name, folder or pattern in it. Similar names: "
        f"{', '.join(near[:NAMES_SHOWN])}"
    )


def _is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _is_macos_metadata(inner: PurePosixPath) -> bool:
    return "__MACOSX" in inner.parts or inner.name.startswith("._") or inner.name == ".DS_Store"


def _plain_name(name: str) -> str:
    """The name with forward slashes and in NFC, whichever system packed the archive."""
    return str(PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/")))


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as opened:
        for info in opened.infolist():
            name = info.filename
            if not info.flag_bits & 0x800:  # Many tools write UTF-8 and do not set its flag.
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode("utf-8")
            if not name.endswith(("/", "\\")):
                is_regular = not S_ISLNK(info.external_attr >> 16)
                read = partial(opened.open, info)
                yield Member(_plain_name(name), info.file_size, is_regular, read)


class _StrictHeader(tarfile.TarInfo):
    """Raises an error for a missing or broken header, which tarfile takes for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(error) from error


def _tar_members(stream: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(
        fileobj=stream, mode="r|", tarinfo=_StrictHeader, bufsize=1 << 16, encoding="utf-8"
    ) as opened:
        for info in opened:
            if not info.isdir():
                read = cast(Callable[[], IO[bytes]], partial(opened.extractfile, info))
                yield Member(_plain_name(info.name), info.size, info.isfile(), read)
    while stream.read(BLOCK_BYTES):  # The compression's checksum comes last.
        pass
