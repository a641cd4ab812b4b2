"""results/report.html. It is written only when its content would change, so that a run with nothing
to do stays quick."""

import os
from contextlib import suppress
from pathlib import Path

from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import hash_of, with_ancestors
from seqmill.files.atomic import write_text
from seqmill.results.report.failures import failures_of
from seqmill.results.status.releases import release_notices

REPORT_FILE = "report.html"
REPORT_VERSION = 4


def update_report(plan: Plan, store: Freshness, name: str = REPORT_FILE) -> None:
    path = plan.results / name
    results = [
        (name, pipeline.variant.corpus.name, job.hash, record.digest)
        for name, pipeline in plan.pipelines.items()
        for job in pipeline.results
        if store.is_fresh(job.address) and (record := store.record(job.address))
    ]
    if not results:
        path.unlink(missing_ok=True)
        return
    labels = [(name, pipeline.variant.keys.label) for name, pipeline in plan.pipelines.items()]
    notices = release_notices(with_ancestors(plan.jobs_of(["all"])), store)
    failures = failures_of(plan, store)
    stamp = f"<!-- seqmill {hash_of([REPORT_VERSION, labels, results, notices, failures])} -->\n"
    if not _ends_with(path, stamp.encode()):
        from seqmill.results.report.page import render

        write_text(path, render(plan, store, notices, failures) + stamp)


def _ends_with(path: Path, ending: bytes) -> bool:
    with suppress(OSError), path.open("rb") as file:
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending
    return False
