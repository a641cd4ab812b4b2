"""Stores that several Unix users share, and stores that may only be read."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def is_group_writable(results: Path) -> bool:
    return results.is_dir() and bool(results.stat().st_mode & stat.S_IWGRP)


def is_read_only(results: Path) -> bool:
    store = results / "store"
    return store.is_dir() and not os.access(store, os.W_OK, effective_ids=True)


@contextmanager
def writing_to(results: Path) -> Iterator[None]:
    """If the results folder is group-writable, make all that the block creates group-writable
    too."""
    if not is_group_writable(results):
        yield
        return
    mode = results.stat().st_mode
    if not mode & stat.S_ISGID:  # With this bit, new files belong to the folder's group.
        with suppress(PermissionError):
            results.chmod(mode | stat.S_ISGID)
    before = os.umask(0o007)
    os.umask(before & ~0o070)
    try:
        yield
    finally:
        os.umask(before)
