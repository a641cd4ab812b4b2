"""Files that are either whole or absent, whatever happens to the process that writes them."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """A temporary path that becomes `path` on success. `durable` also survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield temporary
        if durable:
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace the file, unless it already holds this text."""
    content = text.encode("utf-8", "surrogateescape")
    if not (path.is_file() and path.read_bytes() == content):
        with replacing(path) as temporary:
            temporary.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    if value is None or read_json(path) != value:  # Reading is many times faster than indenting.
        write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    """The value that `write_json` left, or None if the file is missing or damaged."""
    try:
        return json.loads(path.read_text(encoding="utf-8", errors="surrogateescape"))
    except (FileNotFoundError, NotADirectoryError, json.JSONDecodeError):
        return None


def link(path: Path, target: str | Path) -> None:
    """Point a symbolic link at `target`, unless it already does."""
    if not (path.is_symlink() and path.readlink() == Path(target)):
        with replacing(path) as temporary:
            temporary.symlink_to(target)


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    """Give a file that will never change a second name, at no cost where hard links exist."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)
