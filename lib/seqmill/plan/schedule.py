"""Which jobs must run. Planning decides this, because Snakemake would go by file times."""

from collections.abc import Collection, Iterable
from pathlib import Path

from seqmill.runner.shortcuts import Shortcut, find_shortcut
from seqmill.steps import STEPS
from seqmill.store.corrections import possible_fault
from seqmill.store.freshness import Freshness
from seqmill.store.job import Job, JobSpec, with_ancestors


def is_fresh(job: Job, store: Freshness) -> bool:
    return store.is_fresh(job.address) and record_is_accepted(job, store)


def record_is_accepted(job: Job, store: Freshness) -> bool:
    """What only the config can tell: whether the result has its `sha256`, and whether data that an
    earlier release may have misread is at hand, perhaps in another place than the store knows."""
    if (record := store.record(job.address)) is None:
        return True
    if possible_fault(store.folder(job.address), record):
        files = (file for each in with_ancestors([job]) for file in each.files.values())
        if not any(file.missing for file in files):
            return False
    return record.has_checksum(job.options.get("sha256"))


def shortcut_of(job: Job, store: Freshness) -> Shortcut | None:
    """How the job could become fresh without computing, given its inputs' records as they are."""
    return find_shortcut(store.folder(job.address), JobSpec.of(job, {}))


def foundations(jobs: Iterable[Job], store: Freshness) -> set[Job]:
    """The jobs on which a finished training rests. If one of them is lost and rebuilt, it must
    come out the same, since anything else would repeat that training unasked."""
    finished = [job for job in jobs if job.step == "train" and store.record(job.address)]
    return {job for job in with_ancestors(finished) if job.step != "train"}


def must_run(wanted: Collection[Job], forced: Collection[Job], store: Freshness) -> list[Job]:
    """The jobs to start for `wanted` to end up fresh, each after its inputs.

    Some may find that their inputs came out as before. Those do no work.
    """
    jobs = with_ancestors(wanted)
    running = {job for job in jobs if job in forced or not record_is_accepted(job, store)}
    needed, repeatable = set(wanted) | running, foundations(jobs, store)
    while True:
        changing: set[Job] = set()  # May end up with another digest.
        repaired: set[Job] = set()  # Trainings that need no data to become whole again.
        for job in jobs:
            if job in forced or not changing.isdisjoint(job.inputs.values()):
                changing.add(job)
            elif job in running and _is_repaired(job, store):
                repaired.add(job)
            elif job in running and not _comes_out_the_same(job, store, job in repeatable):
                changing.add(job)
        before = (len(running), len(needed))
        for job in reversed(jobs):
            if job in needed and (job in running or job in changing or not is_fresh(job, store)):
                if job in running and job not in repaired:
                    needed.update(_needed_inputs(job, store, changing))
                running.add(job)
        if (len(running), len(needed)) == before:
            return [job for job in jobs if job in running]


def _needed_inputs(job: Job, store: Freshness, changing: set[Job]) -> list[Job]:
    return [
        earlier
        for role, earlier in job.inputs.items()
        if role not in job.kept_only
        or earlier in changing
        or not store.has_kept_files(earlier.address)
    ]


def _is_repaired(job: Job, store: Freshness) -> bool:
    """Whether a finished training gets its old result back from copies of its files."""
    if job.step != "train" or not store.folder(job.address).out.is_dir():
        return False
    inputs_hold = all(store.is_consistent(earlier.address) for earlier in job.inputs.values())
    shortcut = inputs_hold and shortcut_of(job, store)
    return bool(shortcut and shortcut.is_repair)


def _comes_out_the_same(job: Job, store: Freshness, is_foundation: bool) -> bool:
    """Rebuilding lost data must not send the models that learned from it back to the queue."""
    is_checked = STEPS[job.step].bulky or (is_foundation and store.record(job.address) is not None)
    return is_checked and store.is_consistent(job.address) and record_is_accepted(job, store)


def awaited_by(jobs: Iterable[Job]) -> list[Job | Path]:
    """What decides the hashes of these jobs, and may not be final yet."""
    return list(dict.fromkeys(each for job in with_ancestors(jobs) for each in job.awaits))
