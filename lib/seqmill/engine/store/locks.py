"""File locks that the kernel releases when their holder dies, so that none is ever stale.

On Linux they are `fcntl` locks, which work across the nodes of GPFS, where `flock` silently does
not. macOS has only `flock`.
"""

import fcntl
import logging
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from seqmill.errors import UserError

log = logging.getLogger(__name__)

SUFFIX = ".fcntl" if hasattr(fcntl, "F_OFD_SETLK") else ""
"""A lock's file has its name and this suffix."""
_FCNTL_KINDS = {
    fcntl.LOCK_EX: fcntl.F_WRLCK,
    fcntl.LOCK_SH: fcntl.F_RDLCK,
    fcntl.LOCK_UN: fcntl.F_UNLCK,
}


def _apply(file: IO[bytes], operation: int, *, wait: bool = False) -> bool:
    try:
        if SUFFIX:
            # An "open file description" lock belongs to the open file, and not to the process.
            whole_file = struct.pack("hhqqq", _FCNTL_KINDS[operation], 0, 0, 0, 0)
            fcntl.fcntl(file, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, whole_file)
        else:
            fcntl.flock(file, operation if wait else operation | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # fcntl may report a taken lock as either.
        return False
    except OSError as error:
        raise UserError(
            f"cannot lock {file.name}: {error.strerror}. Set SEQMILL_RESULTS to a file system "
            "with locks (Lustre needs the mount option `flock`)."
        ) from None
    return True


@contextmanager
def _holding(file: IO[bytes]) -> Iterator[IO[bytes]]:
    with file:
        try:
            yield file
        finally:  # Closing would not do, as a child process may have the file open too.
            _apply(file, fcntl.LOCK_UN)


def try_lock(path: Path, *, wait: bool = False) -> AbstractContextManager[IO[bytes]] | None:
    """Take the lock, or return None if another process holds it."""
    file = Path(f"{path}{SUFFIX}").open("ab")  # noqa: SIM115
    if _apply(file, fcntl.LOCK_EX, wait=wait):
        return _holding(file)
    file.close()
    return None


@contextmanager
def locked(path: Path, waiting: str | None = None) -> Iterator[IO[bytes]]:
    """Hold the lock, after logging `waiting` if another process has it. A child process that
    inherits the file keeps holding the lock if this process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if (lock := try_lock(path)) is None and waiting:
        log.info(waiting)
    lock = lock or try_lock(path, wait=True)
    assert lock is not None
    with lock as file:
        yield file


def is_locked(path: Path) -> bool:
    try:
        with Path(f"{path}{SUFFIX}").open("rb") as file:
            return not _apply(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def is_any_locked(folder: Path, pattern: str) -> bool:
    files = folder.glob(pattern + SUFFIX)
    return any(is_locked(Path(str(file).removesuffix(SUFFIX))) for file in files)


def delete_lock(path: Path) -> None:
    """Delete the lock's file. This is safe only if nobody will take the lock again."""
    Path(f"{path}{SUFFIX}").unlink(missing_ok=True)
