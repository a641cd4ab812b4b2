"""File locks that the kernel releases when their holder dies, so that none is ever stale.

Each lock consists of two. An `fcntl` lock on `<name>.fcntl` works across the nodes of GPFS, where
`flock` silently does not. A `flock` on `<name>` is the only kind that macOS has, and the only one
that jobs of seqmill 0.1.0 take. The two use separate files because NFS converts `flock` to `fcntl`.
"""

import fcntl
import logging
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Self

from seqmill.errors import UserError

log = logging.getLogger(__name__)

FCNTL_SUFFIX = ".fcntl"

Locker = Callable[[IO[bytes], int], None]
"""Applies a `flock` operation, such as `LOCK_EX`, to an open file."""


def _by_fcntl(file: IO[bytes], operation: int) -> None:
    # An "open file description" lock belongs to the open file as a flock does, not to the process.
    kinds = {
        fcntl.LOCK_EX: fcntl.F_WRLCK,
        fcntl.LOCK_SH: fcntl.F_RDLCK,
        fcntl.LOCK_UN: fcntl.F_UNLCK,
    }
    whole_file = struct.pack("hhqqq", kinds[operation & ~fcntl.LOCK_NB], 0, 0, 0, 0)
    fcntl.fcntl(
        file, fcntl.F_OFD_SETLK if operation & fcntl.LOCK_NB else fcntl.F_OFD_SETLKW, whole_file
    )


def _parts(path: Path) -> list[tuple[Path, Locker]]:
    by_fcntl = [(path.with_name(path.name + FCNTL_SUFFIX), _by_fcntl)]
    return [*(by_fcntl if hasattr(fcntl, "F_OFD_SETLK") else ()), (path, fcntl.flock)]


def _apply(locker: Locker, file: IO[bytes], operation: int) -> bool:
    try:
        locker(file, operation)
    except (BlockingIOError, PermissionError):  # fcntl may report a taken lock as either.
        return False
    except OSError as error:
        raise UserError(
            f"cannot lock {file.name}: {error.strerror}. Set SEQMILL_RESULTS to a file system "
            "with locks (Lustre needs the mount option `flock`)."
        ) from None
    return True


class Lock(ExitStack):
    """Held until it is closed."""

    def __init__(self) -> None:
        super().__init__()
        self.descriptors: list[int] = []
        """A child process that inherits these keeps holding the lock if this process is killed."""

    @classmethod
    def take(cls, path: Path, *, wait: bool) -> Self | None:
        with cls() as lock:
            for name, locker in _parts(path):
                file = lock.enter_context(name.open("ab"))
                if not _apply(locker, file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB)):
                    return None
                lock.callback(_apply, locker, file, fcntl.LOCK_UN)
                lock.descriptors.append(file.fileno())
            held = lock.pop_all()
            held.descriptors = lock.descriptors
            return held


def try_lock(path: Path) -> Lock | None:
    """Take the lock without waiting, or return None if another process holds it."""
    return Lock.take(path, wait=False)


@contextmanager
def locked(path: Path, waiting: str | None = None) -> Iterator[Lock]:
    """Hold the lock, after logging `waiting` if another process has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if (lock := try_lock(path)) is None:
        if waiting:
            log.info(waiting)
        lock = Lock.take(path, wait=True)
    assert lock is not None
    with lock:
        yield lock


def is_locked(path: Path) -> bool:
    for name, locker in _parts(path):
        try:
            with name.open("rb") as file:
                if not _apply(locker, file, fcntl.LOCK_SH | fcntl.LOCK_NB):
                    return True
        except FileNotFoundError:
            pass
    return False


def delete_lock(path: Path) -> None:
    """Delete the lock's files. This is safe only if nobody will take the lock again."""
    for name, _ in _parts(path):
        name.unlink(missing_ok=True)
