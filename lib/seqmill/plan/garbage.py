"""The jobs of a store that nothing reaches any more."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seqmill.files.atomic import read_json
from seqmill.plan.registry import KnownConfig, jobs_holding
from seqmill.runner.liveness import is_awaited
from seqmill.steps import STEPS
from seqmill.store.folder import JobFolder, invocation_lock
from seqmill.store.locks import is_locked, try_lock


@dataclass(frozen=True)
class Garbage:
    folder: JobFolder
    label: str
    size: int


def find_garbage(results: Path, configs: Iterable[KnownConfig]) -> list[Garbage]:
    """Largest first. A job that runs or waits is none, and nor is anything that it reads."""
    # A command under way follows its config as it was, whatever has been edited since.
    is_busy = any(map(is_locked, invocation_lock(results, "*").parent.glob("*")))
    reached: set[str] = set()
    for config in configs:
        now = config.jobs_now(results)
        reached.update(now or (), config.jobs if now is None or is_busy else ())

    folders = [folder for step in STEPS for folder in JobFolder.all_in(results, step)]
    specs = {
        folder: read_json(folder.spec_file) or {}
        for folder in folders
        if folder.address not in reached
    }
    needed = [folder for folder in specs if is_awaited(folder, if_unknown=True)]
    while needed:
        folder = needed.pop()
        spec = specs.pop(folder, {})
        files = jobs_holding((file["path"] for file in spec.get("files", {}).values()), results)
        needed += map(folder.sibling, [*spec.get("inputs", {}).values(), *files])

    counted: set[tuple[int, int]] = set()
    found = [
        Garbage(folder, spec.get("label", ""), _size(folder, counted))
        for folder, spec in specs.items()
    ]
    return sorted(found, key=lambda garbage: -garbage.size)


def delete_job(folder: JobFolder) -> bool:
    """False if the job has started meanwhile."""
    if (lock := try_lock(folder.lock)) is None:
        return False
    with lock:
        for marker in (folder.done, folder.record_file):  # A half-deleted job is not done.
            marker.unlink(missing_ok=True)
        for home in _homes(folder):
            shutil.rmtree(home, ignore_errors=True)
    if folder.path.exists():  # NFS keeps the lock's file while it is open. Any other cause raises.
        shutil.rmtree(folder.path)
    return True


def _homes(folder: JobFolder) -> list[Path]:
    """The job's folder, after the one on scratch if it has that."""
    targets = {link.readlink().parent for link in (folder.out, folder.work) if link.is_symlink()}
    return [*(home for home in targets if home.name == folder.path.name), folder.path]


def _size(folder: JobFolder, counted: set[tuple[int, int]]) -> int:
    """A file with several names counts once."""
    size = 0
    for path in (path for home in _homes(folder) for path in home.rglob("*")):
        with suppress(FileNotFoundError):
            status = path.lstat()
            if path.is_file() and (status.st_dev, status.st_ino) not in counted:
                counted.add((status.st_dev, status.st_ino))
                size += status.st_size
    return size
