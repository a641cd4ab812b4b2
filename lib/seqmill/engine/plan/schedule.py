"""Which jobs must run. Planning decides this, because Snakemake would go by file times."""

from collections.abc import Collection, Iterable
from pathlib import Path

from seqmill.engine.runner.reuse import Reuse, find_reuse
from seqmill.engine.steps import STEPS
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job, JobSpec, with_ancestors
from seqmill.engine.store.old_formats.corrections import possible_fault


def record_is_accepted(job: Job, store: Freshness) -> bool:
    """The checks of a stored result that need the config.

    A download must match the config's `sha256`. A result that an earlier release may have got wrong
    is rejected if the raw data to redo it is available, perhaps at a new path.
    """
    if (record := store.record(job.address)) is None:
        return True
    if possible_fault(store.folder(job.address), record):
        files = (file for each in with_ancestors([job]) for file in each.files.values())
        if not any(file.missing for file in files):
            return False
    return record.has_checksum(job.options.get("sha256"))


def reuse_of(job: Job, store: Freshness) -> Reuse | None:
    """How the job could become fresh without computing, given its inputs' records as they are."""
    return find_reuse(store.folder(job.address), JobSpec.of(job, {}))


def upstream_of_trainings(jobs: Iterable[Job], store: Freshness) -> set[Job]:
    """The jobs that a finished training depends on. If one of their results is lost and rebuilt, it
    must be identical, or the training would be repeated without the user asking for that."""
    finished = [job for job in jobs if job.step == "train" and store.record(job.address)]
    return {job for job in with_ancestors(finished) if job.step != "train"}


def must_run(wanted: Collection[Job], forced: Collection[Job], store: Freshness) -> list[Job]:
    """The jobs to run so that all of `wanted` become fresh, in dependency order.

    Some of them may find that their inputs came out as before, and then do no work.
    """
    jobs = with_ancestors(wanted)
    running = {job for job in jobs if job in forced or not record_is_accepted(job, store)}
    needed, repeatable = set(wanted) | running, upstream_of_trainings(jobs, store)
    while True:
        changing: set[Job] = set()  # Jobs whose result may get a new digest.
        # Trainings that can be restored from copies, without their data.
        repaired: set[Job] = set()
        for job in jobs:
            if job in forced or not changing.isdisjoint(job.inputs.values()):
                changing.add(job)
            elif job in running and _is_repaired(job, store):
                repaired.add(job)
            elif job in running and not _must_reproduce_digest(job, store, job in repeatable):
                changing.add(job)
        before = (len(running), len(needed))
        for job in reversed(jobs):
            if job not in needed:
                continue
            if job in running and job not in repaired:
                needed.update(_needed_inputs(job, store, changing))
            if job in changing or not store.is_fresh(job.address):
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
    reuse = inputs_hold and reuse_of(job, store)
    return bool(reuse and reuse.is_repair)


def _must_reproduce_digest(job: Job, store: Freshness, is_upstream: bool) -> bool:
    """Whether a rerun is checked to reproduce the old digest, so that later jobs stay fresh."""
    is_checked = STEPS[job.step].bulky or (is_upstream and store.record(job.address) is not None)
    return is_checked and store.is_consistent(job.address) and record_is_accepted(job, store)


def awaited_by(jobs: Iterable[Job]) -> list[Job | Path]:
    """The jobs and files that must be finished before the hashes of these jobs are final."""
    return list(dict.fromkeys(each for job in with_ancestors(jobs) for each in job.awaits))
