"""The CPU time and size of report.html for a large test set and for a large sweep, beside the CPU
time that scoring the same outputs took."""

import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from seqmill.engine.store.freshness import Freshness
from seqmill.results.report import REPORT_FILE, update_report
from tests.project import run_in_process
from tests.results.systems import translation_project

CASES = ((2, 20_000), (120, 50))  # Systems, and items in the test set.


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(folder: Path, systems: int, items: int) -> None:
    shares = {f"system-{number}": 0.1 + 0.2 * number / systems for number in range(systems)}
    config = translation_project(folder, shares, {"test": items}).config
    started = time.process_time()
    _, plan = run_in_process(folder, config)
    scoring = time.process_time() - started
    with chdir(folder):
        store = Freshness(plan.results)
        written = cpu_seconds(lambda: update_report(plan, store))
        unchanged = cpu_seconds(lambda: update_report(plan, store))
    megabytes = (plan.results / REPORT_FILE).stat().st_size / 1e6
    print(
        f"  {systems} systems on {items:,} items: scoring {scoring:.1f} s, the report "
        f"{written:.2f} s ({written / scoring:.0%} of that) and {megabytes:.1f} MB, or "
        f"{unchanged:.3f} s if nothing has changed"
    )


def main() -> None:
    for systems, items in CASES:
        with TemporaryDirectory() as scratch:
            measure(Path(scratch), systems, items)
