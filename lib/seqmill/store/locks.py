"""Locks that the kernel releases when their holder dies, so that none is ever stale."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from seqmill.errors import UserError

log = logging.getLogger(__name__)


def _flock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode)
    except BlockingIOError:
        return False
    except OSError as error:
        raise UserError(
            f"cannot lock {file.name}: {error.strerror}. Set SEQMILL_RESULTS to a file system "
            "with locks (Lustre needs the mount option `flock`)."
        ) from None
    return True


@contextmanager
def locked(path: Path, waiting: str | None = None) -> Iterator[IO[bytes]]:
    """Hold the lock, after logging `waiting` if another process has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        if not _flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB):
            if waiting:
                log.info(waiting)
            _flock(file, fcntl.LOCK_EX)
        try:
            yield file
        finally:  # To close the file is not enough if a child process has inherited it.
            _flock(file, fcntl.LOCK_UN)


def try_lock(path: Path) -> IO[bytes] | None:
    """An open file that holds the lock until it is closed, or None if the lock is taken."""
    file = path.open("ab")
    if _flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB):
        return file
    file.close()
    return None


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not _flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
