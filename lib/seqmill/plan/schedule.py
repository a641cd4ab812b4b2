"""Which jobs must run. Planning decides this, because Snakemake would go by file times."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from seqmill.steps import STEPS
from seqmill.store.code import fingerprints
from seqmill.store.freshness import Freshness
from seqmill.store.job import Job, with_ancestors


def is_fresh(job: Job, store: Freshness) -> bool:
    return store.is_fresh(job.address) and _passes_checksum(job, store)


def _passes_checksum(job: Job, store: Freshness) -> bool:
    record = store.record(job.address)
    return record is None or record.has_checksum(job.options.get("sha256"))


def must_run(wanted: Collection[Job], forced: Collection[Job], store: Freshness) -> list[Job]:
    """The jobs to start for `wanted` to end up fresh, each after its inputs.

    Some may find that their inputs came out as before. Those do no work.
    """
    jobs = with_ancestors(wanted)
    running = {job for job in jobs if job in forced or not _passes_checksum(job, store)}
    needed = set(wanted) | running
    while True:
        changing: set[Job] = set()
        for job in jobs:
            if any(earlier in changing for earlier in job.inputs.values()) or (
                job in running and (job in forced or not _comes_out_the_same(job, store))
            ):
                changing.add(job)
        before = len(running)
        for job in reversed(jobs):
            if job in needed and (job in running or job in changing or not is_fresh(job, store)):
                running.add(job)
                needed.update(job.inputs.values())
        if len(running) == before:
            return [job for job in jobs if job in running]


def _comes_out_the_same(job: Job, store: Freshness) -> bool:
    """Rebuilding purged data must not send the models that learned from it back to the queue."""
    return (
        STEPS[job.step].bulky and store.is_consistent(job.address) and _passes_checksum(job, store)
    )


def code_changes(jobs: Iterable[Job], store: Freshness) -> dict[str, set[str]]:
    """By step, the modules that differ from those which made these finished jobs."""
    changes: dict[str, set[str]] = defaultdict(set)
    now_by_modules: dict[tuple[str, ...], dict[str, str]] = {}
    for job in jobs:
        if record := store.record(job.address):
            if job.modules not in now_by_modules:
                now_by_modules[job.modules] = fingerprints(job.modules)
            if differing := record.code.items() ^ now_by_modules[job.modules].items():
                changes[job.step].update(module for module, _ in differing)
    return changes
