"""The bytes of a file, however it is packed, and the files of a folder."""

import glob
from collections.abc import Iterator
from contextlib import closing, contextmanager
from io import BufferedReader
from itertools import islice
from pathlib import Path

from seqmill.errors import UserError
from seqmill.files.archives import NAMES_SHOWN, is_archive, members, open_member
from seqmill.files.compression import OnRead, decompress, open_decompressed

_NAMES_SEARCHED = 32


@contextmanager
def open_binary(path: Path, on_read: OnRead = None) -> Iterator[BufferedReader]:
    """Read a plain or compressed file, or the one file of an archive, whatever its name.

    The stream cannot seek. Data that is cut short or damaged raises `UserError` as it is read.
    `on_read` is not called for the file of an archive.
    """
    with open_decompressed(path, on_read) as stream:
        if not is_archive(stream.peek()):
            yield stream
            return
    _require_one_member(path)
    with closing(members(path)) as entries:
        yield decompress(open_member(path, next(entries)), path)


def is_pattern(path: Path) -> bool:
    """Whether it stands for the files that its `*` match, as `data/train-*.parquet` does."""
    return "*" in str(path) and not path.exists()


def matching(pattern: Path) -> list[Path]:
    """The paths that match a pattern. Only `*` is special in it, and `**` spans folders."""
    escaped = glob.escape(str(pattern)).replace("[*]", "*")
    return list(map(Path, glob.glob(escaped, recursive=True)))  # noqa: PTH207 (It may be absolute.)


def list_files(path: Path) -> list[Path]:
    """The file itself, or the files of a pattern, or of a folder at any depth, sorted. Hidden ones
    are left out."""
    if is_pattern(path):
        if not (files := sorted({file for match in matching(path) for file in list_files(match)})):
            raise UserError(f"no file matches {path}. Check the pattern.")
        return files
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    try:
        return sorted(_walk(path, frozenset()))
    except OSError as error:
        raise UserError(f"{error.filename} cannot be listed: {error.strerror}.") from error


def _walk(folder: Path, parents: frozenset[Path]) -> Iterator[Path]:
    # Corpora are often assembled from symlinks, so follow those, but stop at a cycle.
    real = folder.resolve()
    if real in parents:
        return
    for entry in folder.iterdir():
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry, parents | {real})
        else:
            yield entry


def _require_one_member(archive: Path) -> None:
    with closing(members(archive)) as entries:
        names = [member.name for member in islice(entries, _NAMES_SEARCHED)]
    if not names:
        raise UserError(f"{archive} is an archive with no files in it.")
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise UserError(f"{archive} is a spreadsheet or another office file. Save it as CSV.")
    if len(names) > 1:
        shown = ", ".join(names[:NAMES_SHOWN]) + (", ..." if len(names) > NAMES_SHOWN else "")
        raise UserError(
            f"{archive} is an archive of several files ({shown}). Pick one with `member`, "
            f"as in `member: {names[0]}`."
        )
