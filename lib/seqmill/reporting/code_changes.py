"""Saying so when results were made by other code than today's."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from seqmill.store.code import fingerprints, is_seqmills, remembered_fingerprints
from seqmill.store.freshness import Freshness
from seqmill.store.job import Job
from seqmill.store.record import this_release


def code_notices(jobs: Iterable[Job], store: Freshness, *, save: bool = False) -> list[str]:
    """What to tell a user who relies on the results of these jobs. Empty if all is as it was."""
    changes: dict[str, set[str]] = defaultdict(set)
    releases: Counter[str] = Counter()
    code_now = cache(fingerprints)
    with remembered_fingerprints(store.results, save=save):
        for job in jobs:
            if not (record := store.record(job.address)):
                continue
            now = code_now(job.modules)
            differing = {module for module, _ in record.code.items() ^ now.items()}
            if record.release != this_release():
                # Much of seqmill differs then, and so does the choice of modules that it records.
                releases[record.release] += 1
                shared = record.code.keys() & now.keys()
                differing = {module for module in differing & shared if not is_seqmills(module)}
            if differing:
                changes[job.step] |= differing

    notices = []
    if releases:
        notices.append(
            f"{releases.total():,} results were made by seqmill {' and '.join(sorted(releases))}, "
            f"and this is {this_release()}. They are kept."
        )
    if changes:
        lines = [f"  {step}: {', '.join(sorted(modules))}" for step, modules in changes.items()]
        notices.append(
            "the code has changed since some results were made:\n" + "\n".join(lines) + "\n"
            "  They are kept. `-R <step>`, as in `-R train`, computes them again, and a new "
            "`revision` in an experiment trains beside the old result."
        )
    return notices
