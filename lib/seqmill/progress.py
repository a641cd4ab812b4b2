"""A job's progress: a line in its log now and then, and one each second for the live display."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

log = logging.getLogger(__name__)
live_log = logging.getLogger(f"{__name__}.live")
"""Gets the line each second, for a handler that keeps only the latest one."""
live_log.propagate = False

ERASE_BELOW = "\x1b[J"
"""Makes a terminal erase all that follows the cursor, which is where the live display lies."""

Value = TypeVar("Value")

BAR_WIDTH = 20
FIRST_PAUSE_S, LONGEST_PAUSE_S, LIVE_PAUSE_S = 5.0, 60.0, 1.0


def clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{second:02d}"


def duration(seconds: float) -> str:
    """Roughly, as a person would say it."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.{int(seconds < 10 * size)}f} {unit}"
    return f"{seconds:.0f} s"


class Progress:
    """Throughput and time left, measured from the end of the first step, which is slow."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._start: tuple[float, float, int] | None = None
        self._pause, self._shown_at = FIRST_PAUSE_S, time.monotonic()
        self._live_at = self._shown_at
        self.per_second = 0.0

    def advance(self, fraction: float, done: int, detail: str = "") -> None:
        now = time.monotonic()
        if self._start is None:
            self._start = (now, fraction, done)
            return
        started, first_fraction, first_done = self._start
        self.per_second = (done - first_done) / (now - started)
        if now - self._live_at < LIVE_PAUSE_S or fraction <= first_fraction:
            return
        self._live_at = now
        left = (now - started) * (1 - fraction) / (fraction - first_fraction)
        bar = ("=" * round(fraction * BAR_WIDTH)).ljust(BAR_WIDTH)
        parts = [detail, f"{self.per_second:,.0f} {self._unit}/s", f"{clock(left)} left"]
        line = f"[{bar}] {fraction:4.0%}  " + "  ".join(filter(None, parts))
        live_log.info(line)
        if now - self._shown_at >= self._pause:
            self._shown_at, self._pause = now, min(1.5 * self._pause, LONGEST_PAUSE_S)
            log.info(line)


def with_progress(values: Iterable[Value], total: int, unit: str) -> Iterator[Value]:
    progress, stride = Progress(unit), max(1, total // 1000)
    for done, value in enumerate(values, 1):
        yield value
        if done % stride == 0:
            progress.advance(done / total, done)
