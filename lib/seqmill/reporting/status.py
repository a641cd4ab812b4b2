"""Where each job of a plan stands. Looking writes nothing."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from seqmill.errors import UserError
from seqmill.files.atomic import read_json_object
from seqmill.plan.outlook import Outlook
from seqmill.plan.plan import Plan
from seqmill.plan.schedule import awaited_by, must_run
from seqmill.progress import clock, duration
from seqmill.reporting.code_changes import code_notices
from seqmill.reporting.reasons import Reasons
from seqmill.runner.liveness import Liveness
from seqmill.steps import STEPS
from seqmill.store.folder import JobFolder
from seqmill.store.freshness import Freshness
from seqmill.store.integrity import DAMAGED, describe_faults, find_faults
from seqmill.store.job import Job, with_ancestors
from seqmill.store.locks import is_locked

DONE, RUNNING, FAILED, TO_DO = "done", "running", "failed", "to do"
LOG_TAIL_BYTES = 8192
_PROGRESS = re.compile(r"\[[= ]+\] +(.*)")


@dataclass(frozen=True)
class Standing:
    state: str
    detail: str = ""
    seconds: float | None = None
    """For a job that has yet to run, what the nearest finished one took."""


def status_notices(plan: Plan, targets: list[str], store: Freshness) -> list[str]:
    """What a user should know before relying on the finished results of these targets."""
    finished = [job for job in with_ancestors(plan.jobs_of(targets)) if store.record(job.address)]
    notices = [f"warning: {each}" for each in plan.local_files.missing.values()]
    for job in finished:
        folder, record = store.folder(job.address), store.record(job.address)
        # Bulky data is checked when a job needs it, because that may mean reading all of it.
        if record and not STEPS[job.step].bulky:
            faults = find_faults(folder, record)
            if damaged := {name: fault for name, fault in faults.items() if fault == DAMAGED}:
                notices.append(f"warning: {describe_faults(folder, damaged)}")
    return notices + code_notices(finished, store)


def status_lines(plan: Plan, targets: list[str], store: Freshness) -> Iterator[str]:
    wanted = plan.jobs_of(targets)
    awaited = [job for job in awaited_by(wanted) if isinstance(job, Job)]
    if first := [job for job in awaited if not store.is_fresh(job.address)]:
        yield f"`{first[0].label}` must run first. Until then, the jobs after it count as new."
    scheduled, reasons = (
        set(must_run([*awaited, *wanted], (), store)),
        Reasons(store, Outlook(store)),
    )
    liveness = Liveness()

    @cache
    def standing(job: Job) -> Standing:
        return _standing(job, store.folder(job.address), job in scheduled, reasons, liveness)

    groups = {name: [job] for name, job in plan.steps_of(targets).items()}
    groups |= {pipeline.variant.name: pipeline.results for pipeline in plan.of_targets(targets)}
    for name, results in groups.items():
        jobs = with_ancestors(results)
        counts = Counter(standing(job).state for job in jobs)
        states = (f"{counts[s]} {s}" for s in (DONE, RUNNING, FAILED, TO_DO) if counts[s])
        yield f"{name}: {', '.join(states)}"
        if counts[DONE] < len(jobs):
            yield from _job_lines({job: standing(job) for job in jobs})

    left = [standing(job).seconds for job in scheduled if standing(job).state != RUNNING]
    if known := [seconds for seconds in left if seconds is not None]:
        rest = f", and {len(left) - len(known)} jobs with no estimate" * (len(known) < len(left))
        yield f"{len(left)} jobs must run. Estimated time: {duration(sum(known))}{rest}."


def _job_lines(standings: dict[Job, Standing]) -> Iterator[str]:
    if done := Counter(job.step for job, each in standings.items() if each.state == DONE):
        yield f"  {DONE:<8} " + ", ".join(
            f"{step} ×{n}".removesuffix(" ×1") for step, n in done.items()
        )
    rest = {job: each for job, each in standings.items() if each.state != DONE}
    width = max(len(job.label) for job in rest)
    for job, each in rest.items():
        took = "" if each.seconds is None else f"~{clock(each.seconds)}"
        yield f"  {each.state:<8} {job.label:<{width}}  {took:>8}  {each.detail}"


def _standing(
    job: Job, folder: JobFolder, is_scheduled: bool, reasons: Reasons, liveness: Liveness
) -> Standing:
    if is_locked(folder.lock):
        return Standing(RUNNING, f"{_progress(folder)} (log: {folder.log})")
    failure, is_waiting = read_json_object(folder.failure), liveness.is_awaited(folder)
    if (is_scheduled or is_waiting) and (standing := _standing_of_shards(folder, liveness)):
        return standing
    if not (is_scheduled or is_waiting):
        return Standing(DONE)
    why, seconds = reasons.of(job) if is_scheduled else ("forced", None)
    if failure and not is_waiting:
        return Standing(FAILED, f"{_cause(failure)} (log: {folder.log})", seconds)
    if is_waiting:
        why = f"{_wait_of(folder, liveness)}; {why}"
    elif folder.attempt():
        why = f"it was killed; {why}"
    return Standing(TO_DO, why, seconds)


def _wait_of(folder: JobFolder, liveness: Liveness) -> str:
    with suppress(UserError):
        if entry := liveness.queue_entry(folder):
            return entry.waiting
    needed = folder.spec().inputs.values() if folder.last_spec() else ()
    earlier = next((each for each in map(folder.sibling, needed) if each.requested_by()), None)
    if earlier and (spec := earlier.last_spec()):
        return f"queued behind `{spec.label}`"
    return "queued"


def _standing_of_shards(folder: JobFolder, liveness: Liveness) -> Standing | None:
    """None unless the job has shards of which some have begun and not all have finished."""
    spec = folder.last_spec()
    shards = list(map(folder.sibling, spec.shards if spec else ()))
    left = [shard for shard in shards if not shard.record()]
    count = f"{len(shards) - len(left)} of {len(shards)} shards are done"
    for shard in left:
        if is_locked(shard.lock):
            return Standing(RUNNING, f"{count}; {_progress(shard)} (log: {shard.log})")
    for shard in left:
        if liveness.is_awaited(shard):
            return Standing(TO_DO, f"{count}; {_wait_of(shard, liveness)}")
        if failure := read_json_object(shard.failure):
            return Standing(FAILED, f"{count}; {_cause(failure)} (log: {shard.log})")
    return None


def _cause(failure: dict[str, Any]) -> str:
    return str(failure.get("cause")).partition(" Its last lines")[0]


def _progress(folder: JobFolder) -> str:
    """The last line of progress in the log, or else its last line."""
    try:
        with folder.log.open("rb") as log:
            log.seek(max(0, log.seek(0, 2) - LOG_TAIL_BYTES))
            tail = log.read().decode(errors="replace").rpartition(" libraries: ")[2]
    except FileNotFoundError:
        return "starting"
    messages = [line.split(" ", 2)[-1] for line in tail.splitlines()[1:]]
    return (_PROGRESS.findall(tail) or messages or ["starting"])[-1]
