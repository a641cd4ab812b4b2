"""Where each job of a plan stands. Looking writes nothing."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from seqmill.files.atomic import read_json
from seqmill.plan.listings import awaited_digests
from seqmill.plan.pipeline import Pipeline
from seqmill.plan.plan import Plan
from seqmill.plan.schedule import must_run
from seqmill.progress import clock
from seqmill.reporting.reasons import Reasons
from seqmill.runner.liveness import is_awaited
from seqmill.store.folder import JobFolder
from seqmill.store.freshness import Freshness
from seqmill.store.job import Job, with_ancestors
from seqmill.store.locks import is_locked

DONE, RUNNING, FAILED, TO_DO = "done", "running", "failed", "to do"
REASONS_SHOWN, LOG_TAIL_BYTES = 3, 8192
_PROGRESS = re.compile(r"\[[= ]+\] +(.*)")


@dataclass(frozen=True)
class Standing:
    state: str
    detail: str = ""
    seconds: float | None = None
    """For a job that has yet to run, what the nearest finished one took."""


def status_lines(plan: Plan, pipelines: list[Pipeline]) -> Iterator[str]:
    store = Freshness(plan.results)
    wanted = [job for pipeline in pipelines for job in pipeline.results]
    if digests := awaited_digests(wanted):
        yield "A job must first read the audio. Until it has, the jobs that use it count as new."
    scheduled, reasons = set(must_run([*digests, *wanted], (), store)), Reasons(plan.results, store)

    @cache
    def standing(job: Job) -> Standing:
        return _standing(job, store.folder(job.address), job in scheduled, reasons)

    for pipeline in pipelines:
        jobs = with_ancestors(pipeline.results)
        counts = Counter(standing(job).state for job in jobs)
        states = (f"{counts[s]} {s}" for s in (DONE, RUNNING, FAILED, TO_DO) if counts[s])
        yield f"{pipeline.variant.name}: {', '.join(states)}"
        if counts[DONE] < len(jobs):
            yield from _job_lines({job: standing(job) for job in jobs})

    left = [standing(job).seconds for job in scheduled if standing(job).state != RUNNING]
    if known := [seconds for seconds in left if seconds is not None]:
        rest = f", and {len(left) - len(known)} have none" * (len(known) < len(left))
        yield f"{len(left)} jobs must run. Their precedents took {clock(sum(known))} in all{rest}."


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


def _standing(job: Job, folder: JobFolder, is_scheduled: bool, reasons: Reasons) -> Standing:
    if is_locked(folder.lock):
        return Standing(RUNNING, _progress(folder))
    failure, is_waiting = read_json(folder.failure), is_awaited(folder)
    if not (is_scheduled or is_waiting):
        return Standing(DONE)
    why, seconds = reasons.of(job) if is_scheduled else (["forced"], None)
    if failure and not is_waiting:
        return Standing(FAILED, f"{failure['cause']} (log: {folder.log})", seconds)
    if len(why) > REASONS_SHOWN:
        why = [*why[:REASONS_SHOWN], f"{len(why) - REASONS_SHOWN} more"]
    if is_waiting:
        why = ["queued", *why]
    elif folder.attempt():
        why = ["it was killed", *why]
    return Standing(TO_DO, "; ".join(why), seconds)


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
