"""Atomically turning a job's output into its stored result. A kill or a power cut at any moment
leaves either the result or the work from which it is made."""

import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from seqmill.engine.store.digests import sha256
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.integrity import KEPT_FILES, stamp_files
from seqmill.engine.store.record import Record, delete_record, write_record
from seqmill.files.atomic import flush_to_disk, link, replacing

WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def describe_files(result: Path) -> dict[str, dict[str, Any]]:
    """The size and sha256 of each file, as a record lists them."""
    return {
        path.relative_to(result).as_posix(): {"size": path.stat().st_size, "sha256": sha256(path)}
        for path in sorted(result.rglob("*"))
        if path.is_file()
    }


def publish(folder: JobFolder, home: Path, record: Record) -> None:
    """Make `home/work/out` the job's `out/`. `home` is the job's folder, or one on scratch."""
    result, old = home / "work" / "out", home / "out.old"
    for path in (*result.rglob("*"), result):
        if path.is_file():
            make_read_only(path)
        flush_to_disk(path)
    # Delete the record first. A kill between the renames then leaves a job to redo, and never a
    # wrong result.
    delete_record(folder.path)
    flush_to_disk(folder.path)
    shutil.rmtree(old, ignore_errors=True)
    if folder.out.is_symlink():
        folder.out.unlink()
    if (home / "out").exists():
        (home / "out").rename(old)
    result.rename(home / "out")
    if home != folder.path:
        flush_to_disk(home)
        shutil.rmtree(folder.out, ignore_errors=True)
        link(folder.out, home / "out")
    keep_files(folder, record)
    for path in (folder.spec_file, folder.path, folder.path.parent):
        with suppress(FileNotFoundError):
            flush_to_disk(path)
    write_record(folder.path, record)

    # Delete the old files only now that the new result and its record are on the disk.
    for leftover in ("out.old", "work", "work.old"):
        shutil.rmtree(home / leftover, ignore_errors=True)
    if folder.work.is_symlink():
        folder.work.unlink()
    stamp_files(folder, record, [name for name in record.wrote if (folder.out / name).exists()])


def keep_files(folder: JobFolder, record: Record) -> None:
    """Copy the files that must outlive a purge from `out/` to `kept/`."""
    for name in record.wrote.keys() & KEPT_FILES.get(folder.step, ()):
        copy_read_only(folder.out / name, folder.kept / name)


def copy_read_only(source: Path, destination: Path) -> None:
    with replacing(destination, durable=True) as temporary:
        shutil.copyfile(source, temporary)
        make_read_only(temporary)


def make_read_only(path: Path) -> None:
    mode = path.stat().st_mode
    if mode & WRITE_PERMISSIONS:
        # The file belongs to a colleague, or the file system has no permissions.
        with suppress(OSError):
            path.chmod(mode & ~WRITE_PERMISSIONS)
