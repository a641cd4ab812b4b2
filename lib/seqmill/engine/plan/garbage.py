"""For `seqmill gc`: finding and deleting the jobs in a store that no config needs any more."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.registry import KnownConfig, addresses_of
from seqmill.engine.runner.liveness import Liveness
from seqmill.engine.store.folder import JobFolder, invocation_lock, jobs_holding, scratch_name
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.locks import is_any_locked, try_lock
from seqmill.engine.store.record import delete_record
from seqmill.errors import UserError

OPTIMIZER_STATE_FILE = "checkpoint.safetensors"


@dataclass(frozen=True)
class Garbage:
    folder: JobFolder
    label: str
    size: int


def reached_jobs(
    results: Path, configs: Iterable[KnownConfig], *, keep_last_run: bool
) -> tuple[set[str], list[Plan]]:
    """The addresses of the jobs that the configs need, and the plans of those configs that can be
    planned from this working directory."""
    # A running command still uses its config as it was at the start, despite later edits.
    is_busy = is_any_locked(invocation_lock(results, "*").parent, "[0-9a-f]" * 12)
    reached: set[str] = set()
    plans = []
    for config in configs:
        plan = None
        with suppress(UserError):
            plan = Plan(config.source.read(), results) if config.ran_from_here(results) else None
        if plan:
            plans.append(plan)
            reached |= addresses_of(plan.graph.jobs.values(), results)
        if keep_last_run or is_busy or not plan or plan.local_files.is_provisional:
            reached.update(config.jobs, config.superseded)
    return reached, plans


def find_garbage(results: Path, reached: set[str]) -> list[Garbage]:
    """The unneeded jobs, largest first. Running and queued jobs, and their inputs, are needed."""
    specs = {
        folder: folder.last_spec()
        for folder in JobFolder.all_in(results, "*")
        if folder.address not in reached and _belongs_to(results, folder)
    }
    liveness = Liveness()
    needed = [
        folder
        for folder, spec in specs.items()
        if liveness.is_awaited(folder, if_unknown=True) or _is_wanted_shard(folder, spec, reached)
    ]
    while needed:
        folder = needed.pop()
        if spec := specs.pop(folder, None):
            files = jobs_holding((file["path"] for file in spec.files.values()), results)
            needed += map(folder.sibling, [*spec.inputs.values(), *spec.shards, *files])

    counted: set[tuple[int, int]] = set()
    found = [
        Garbage(folder, spec.label if spec else "", size_of(_homes(folder), counted))
        for folder, spec in specs.items()
    ]
    return sorted(found, key=lambda garbage: -garbage.size)


def _is_wanted_shard(folder: JobFolder, spec: JobSpec | None, reached: set[str]) -> bool:
    """Whether this is a shard of a needed job. Shards left from another shard count are not."""
    if not spec or spec.options.get("shard_of") not in reached:
        return False
    whole = folder.sibling(spec.options["shard_of"]).last_spec()
    return whole is None or folder.address in whole.shards


def find_optimizer_states(results: Path, plans: Iterable[Plan]) -> list[Path]:
    """The last checkpoints of finished trainings, except those that a `continue_from` still
    needs."""
    trainings = [job for job in JobFolder.all_in(results, "train") if _belongs_to(results, job)]
    planned = (job for plan in plans for job in plan.graph.jobs.values() if job.step == "train")
    inputs = {job.address: spec.inputs for job in trainings if (spec := job.last_spec())}
    inputs |= {job.address: JobSpec.of(job, {}).inputs for job in planned}
    needed = {
        read["continued"]
        for address, read in inputs.items()
        if "continued" in read and not JobFolder.at(results, address).record()
    }
    states = (job.out / OPTIMIZER_STATE_FILE for job in trainings if job.address not in needed)
    return [path for path in states if path.is_file()]


def delete_job(folder: JobFolder) -> bool:
    """Delete a job's files. Returns False, and deletes nothing, if the job has started
    meanwhile."""
    if (lock := try_lock(folder.lock)) is None:
        return False
    with lock:
        delete_record(folder.path)  # First, so that a half-deleted job does not count as finished.
        for home in _homes(folder):
            shutil.rmtree(home, ignore_errors=True)
    # NFS keeps the lock file while it is open. Any other cause raises an error now.
    if folder.path.exists():
        shutil.rmtree(folder.path)
    return True


def tidy_index(results: Path) -> None:
    """Remove the entries of deleted jobs from the index of content keys."""
    hashes = {folder.path.name for folder in JobFolder.all_in(results, "*")}
    for key in results.glob("store/keys/*"):
        is_busy = is_any_locked(key, "lock*")
        if hashes.isdisjoint(entry.name for entry in key.iterdir()) and not is_busy:
            shutil.rmtree(key, ignore_errors=True)


def _belongs_to(results: Path, folder: JobFolder) -> bool:
    """Whether the job is really in this store. Its folder may be a symlink into another one."""
    return folder.path.resolve().parent.parent == (results / "store").resolve()


def _homes(folder: JobFolder) -> list[Path]:
    """The folders that hold the job's files: the one on scratch, if any, and the one in the store.

    In a copied store, the symlinks still point to the original store's scratch folder. That is left
    out, so that it is not deleted.
    """
    own = (scratch_name(folder.results), folder.step, folder.path.name)
    targets = {link.readlink().parent for link in (folder.out, folder.work) if link.is_symlink()}
    return [*(home for home in targets if home.parts[-3:] == own), folder.path]


def size_of(paths: Iterable[Path], counted: set[tuple[int, int]]) -> int:
    """The bytes of these files and folders. A file with several hard links counts once, and not at
    all if it is among those `counted` before."""
    size = 0
    for path in (each for top in paths for each in (top, *top.rglob("*"))):
        with suppress(FileNotFoundError):
            status = path.lstat()
            if path.is_file() and (status.st_dev, status.st_ino) not in counted:
                counted.add((status.st_dev, status.st_ino))
                size += status.st_size
    return size
