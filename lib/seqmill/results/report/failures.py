"""Which variants have no scores because a job failed."""

from functools import cache

from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job
from seqmill.files.atomic import read_json_object

LONGEST_CAUSE = 400


def failures_of(plan: Plan, store: Freshness) -> dict[str, str]:
    """By variant, the job that failed and its message. A job that was stopped has not failed."""

    @cache
    def failure_behind(job: Job) -> str | None:
        if store.is_fresh(job.address):
            return None
        folder = store.folder(job.address)
        # Of a sweep that has not started, most jobs have no folder, and one look settles that.
        failure = read_json_object(folder.failure) if folder.path.is_dir() else {}
        if failure and not failure.get("stopped"):
            return f"{job.label}: {failure.get('cause')!s:.{LONGEST_CAUSE}}"
        return next(filter(None, map(failure_behind, job.inputs.values())), None)

    found = {
        name: next(filter(None, map(failure_behind, pipeline.results)), None)
        for name, pipeline in plan.pipelines.items()
    }
    return {name: failure for name, failure in found.items() if failure}
