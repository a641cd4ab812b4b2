"""The jobs of a store that nothing reaches any more."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seqmill.errors import UserError
from seqmill.plan.plan import Plan
from seqmill.plan.registry import KnownConfig, addresses_of, jobs_holding
from seqmill.runner.liveness import Liveness
from seqmill.store.folder import JobFolder, invocation_lock, scratch_name
from seqmill.store.job import JobSpec
from seqmill.store.locks import is_locked, try_lock
from seqmill.store.record import delete_record

OPTIMIZER_STATE_FILE = "checkpoint.safetensors"


@dataclass(frozen=True)
class Garbage:
    folder: JobFolder
    label: str
    size: int


def reached_jobs(
    results: Path, configs: Iterable[KnownConfig], *, keep_last_run: bool
) -> tuple[set[str], list[Plan]]:
    """The addresses that the configs reach, and the plans of those that can be planned here."""
    # A command under way follows its config as it was, whatever has been edited since.
    is_busy = any(map(is_locked, invocation_lock(results, "*").parent.glob("[0-9a-f]" * 12)))
    reached: set[str] = set()
    plans = []
    for config in configs:
        plan = _plan_now(config, results)
        if plan:
            plans.append(plan)
            reached |= addresses_of(plan.graph.jobs.values(), results)
        if keep_last_run or is_busy or not plan or plan.local_files.is_provisional:
            reached.update(config.jobs, config.superseded)
    return reached, plans


def _plan_now(config: KnownConfig, results: Path) -> Plan | None:
    with suppress(UserError):
        if config.ran_from_here(results):
            return Plan(config.source.read(), results)
    return None


def find_garbage(results: Path, reached: set[str]) -> list[Garbage]:
    """Largest first. A job that runs or waits is none, and nor is anything that it reads."""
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
        Garbage(folder, spec.label if spec else "", _size(folder, counted))
        for folder, spec in specs.items()
    ]
    return sorted(found, key=lambda garbage: -garbage.size)


def _is_wanted_shard(folder: JobFolder, spec: JobSpec | None, reached: set[str]) -> bool:
    """One that was left over when its job was divided in another way is not."""
    if not spec or spec.options.get("shard_of") not in reached:
        return False
    whole = folder.sibling(spec.options["shard_of"]).last_spec()
    return whole is None or folder.address in whole.shards


def find_optimizer_states(results: Path, plans: Iterable[Plan]) -> list[Path]:
    """The last checkpoints of finished trainings, except those that another has yet to continue."""
    trainings = [job for job in JobFolder.all_in(results, "train") if _belongs_to(results, job)]
    planned = (job for plan in plans for job in plan.graph.jobs.values() if job.step == "train")
    inputs = {
        **{job.address: spec.inputs for job in trainings if (spec := job.last_spec())},
        **{
            job.address: {role: each.address for role, each in job.inputs.items()}
            for job in planned
        },
    }
    needed = {
        read["continued"]
        for address, read in inputs.items()
        if "continued" in read and not JobFolder.at(results, address).record()
    }
    states = (job.out / OPTIMIZER_STATE_FILE for job in trainings if job.address not in needed)
    return [path for path in states if path.is_file()]


def delete_job(folder: JobFolder) -> bool:
    """False if the job has started meanwhile."""
    if (lock := try_lock(folder.lock)) is None:
        return False
    with lock:
        delete_record(folder.path)  # A half-deleted job is not done.
        for home in _homes(folder):
            shutil.rmtree(home, ignore_errors=True)
    if folder.path.exists():  # NFS keeps the lock's file while it is open. Any other cause raises.
        shutil.rmtree(folder.path)
    return True


def tidy_index(results: Path) -> None:
    """Remove the entries of deleted jobs from the index of content keys."""
    hashes = {folder.path.name for folder in JobFolder.all_in(results, "*")}
    for key in results.glob("store/keys/*"):
        if hashes.isdisjoint(entry.name for entry in key.iterdir()) and not is_locked(key / "lock"):
            shutil.rmtree(key, ignore_errors=True)


def _belongs_to(results: Path, folder: JobFolder) -> bool:
    """A job's folder, or its step's, may be a link into another store."""
    return folder.path.resolve().parent.parent == (results / "store").resolve()


def _homes(folder: JobFolder) -> list[Path]:
    """The job's folder, after the one on scratch if it has that. In a copy of a store, the links
    still lead to the original's part of scratch, which is not this store's to delete."""
    own = (scratch_name(folder.results), folder.step, folder.path.name)
    targets = {link.readlink().parent for link in (folder.out, folder.work) if link.is_symlink()}
    return [*(home for home in targets if home.parts[-3:] == own), folder.path]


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
