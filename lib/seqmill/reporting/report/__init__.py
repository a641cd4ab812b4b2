"""results/report.html. It is drawn only when its content would change, as drawing is slow."""

from seqmill.files.atomic import write_text
from seqmill.plan.plan import Plan
from seqmill.reporting.code_changes import code_notices
from seqmill.store.freshness import Freshness
from seqmill.store.job import hash_of, with_ancestors

REPORT_FILE = "report.html"
REPORT_VERSION = 1


def update_report(plan: Plan, store: Freshness) -> None:
    results = [
        (name, pipeline.variant.corpus.name, job.hash, record.digest)
        for name, pipeline in plan.pipelines.items()
        for job in pipeline.results
        if store.is_fresh(job.address) and (record := store.record(job.address))
    ]
    notices = code_notices(with_ancestors(plan.jobs_of(["all"])), store)
    path = plan.results / REPORT_FILE
    stamp = (
        f"<!-- seqmill {hash_of([REPORT_VERSION, list(plan.pipelines), results, notices])} -->\n"
    )
    if not results:
        path.unlink(missing_ok=True)
    elif not (path.is_file() and path.read_bytes().endswith(stamp.encode())):
        from seqmill.reporting.report.page import render

        write_text(path, render(plan, store, notices) + stamp)
