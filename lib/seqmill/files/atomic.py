"""Atomic writes: a file is either complete or absent, even if the writing process is killed."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` on success. With `durable`, the file is also
    flushed to disk, so that it survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield temporary
        if durable:
            flush_to_disk(temporary)
        temporary.replace(path)
        if durable:
            flush_to_disk(path.parent)
    except OSError as error:
        # A failed write names no file, and the temporary name would mean nothing to a user.
        if error.errno and error.filename in (None, str(temporary)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def flush_to_disk(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some file systems cannot fsync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str, *, durable: bool = False) -> None:
    """Replace the file, unless it already holds this text."""
    content = text.encode("utf-8", "surrogateescape")
    if not (path.is_file() and path.read_bytes() == content):
        with replacing(path, durable=durable) as temporary:
            temporary.write_bytes(content)


def write_json(path: Path, value: Any, *, durable: bool = False) -> None:
    if value is None or read_json(path) != value:  # Reading is many times faster than indenting.
        write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n", durable=durable)


def read_json(path: Path) -> Any:
    """The value that `write_json` left, or None if the file is missing or damaged."""
    try:
        return json.loads(path.read_bytes().decode("utf-8", "surrogateescape"))
    except (FileNotFoundError, NotADirectoryError, json.JSONDecodeError):
        return None


def read_json_object(path: Path) -> dict[str, Any]:
    """As `read_json`, for a file that holds an object. A missing or damaged one is empty."""
    stored = read_json(path)
    return stored if isinstance(stored, dict) else {}


def link(path: Path, target: str | Path) -> None:
    """Point a symbolic link at `target`, unless it already does."""
    if not (path.is_symlink() and path.readlink() == Path(target)):
        with replacing(path) as temporary:
            temporary.symlink_to(target)


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    """Hard-link a file that will never change, or copy it where hard links are not possible."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)
