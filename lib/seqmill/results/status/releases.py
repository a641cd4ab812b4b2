"""Tells the user when results were made by another release of seqmill."""

from collections import Counter
from collections.abc import Iterable

from seqmill.engine.store.code.release import this_release
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job
from seqmill.wording import counted


def release_notices(jobs: Iterable[Job], store: Freshness) -> list[str]:
    records = filter(None, (store.record(job.address) for job in jobs))
    releases = Counter(record.release for record in records if record.release != this_release())
    if not releases:
        return []
    return [
        f"{counted(releases.total(), 'result was', 'results were')} made by seqmill "
        f"{' and '.join(sorted(releases))}, and this is {this_release()}. Old results are kept."
    ]
