"""Tells the user when results were computed by code that has since changed."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from seqmill.store.code import fingerprints, is_seqmills, remembered_fingerprints
from seqmill.store.freshness import Freshness
from seqmill.store.job import Job
from seqmill.store.record import this_release
from seqmill.wording import counted

MODULES_SHOWN, MOST_OF_SEQMILLS = 3, 10


def code_notices(jobs: Iterable[Job], store: Freshness, *, save: bool = False) -> list[str]:
    """Notices about the results of these jobs that came from other code or from another release."""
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
                # Between releases, much of seqmill's own code differs, and so does the list of
                # modules that it records. So compare only the user's modules.
                releases[record.release] += 1
                shared = record.code.keys() & now.keys()
                differing = {module for module in differing & shared if not is_seqmills(module)}
            if differing:
                changes[job.step] |= differing

    notices = []
    if releases:
        notices.append(
            f"{counted(releases.total(), 'result was', 'results were')} made by seqmill "
            f"{' and '.join(sorted(releases))}, and this is {this_release()}. Old results are kept."
        )
    if changes:
        notices.append(
            f"the code has changed since some results were made:\n{_by_step(changes)}"
            "  They are kept. `-R <step>`, as in `-R train`, computes them again, and a new\n"
            "  `revision` in an experiment trains beside the old result."
        )
    return notices


def _by_step(changes: dict[str, set[str]]) -> str:
    """A line for each step. After a `git pull`, dozens of seqmill's own modules may differ, and
    those then share one line."""
    seqmills = {name for modules in changes.values() for name in modules if is_seqmills(name)}
    summed_up = seqmills if len(seqmills) > MOST_OF_SEQMILLS else set()
    lines = [
        f"  {step}: {_some_of(modules - summed_up)}\n"
        for step, modules in changes.items()
        if modules - summed_up
    ]
    if summed_up:
        steps = ", ".join(step for step, modules in changes.items() if modules & summed_up)
        lines.append(f"  {steps}: {len(summed_up)} modules of seqmill\n")
    return "".join(lines)


def _some_of(modules: set[str]) -> str:
    """The user's own modules come first."""
    names = sorted(modules, key=lambda name: (is_seqmills(name), name))
    more = f" and {len(names) - MODULES_SHOWN} more" if len(names) > MODULES_SHOWN else ""
    return ", ".join(names[:MODULES_SHOWN]) + more
