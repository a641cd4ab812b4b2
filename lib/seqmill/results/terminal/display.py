"""What a `snakemake` command shows while its jobs run.

Each finished job gets one line. On a terminal, the live display adds a line for each running job
and one for the overall progress. It is drawn below the cursor, and the cursor is put back. So any
process can print a warning at any time: it erases the display first, and the next drawing goes
below its text. rich's live display cannot share a terminal with other processes in this way.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from rich.cells import cell_len, set_cell_size

from seqmill.files.tsv import printable
from seqmill.progress import ERASE_BELOW, clock
from seqmill.results.terminal import LINE_WIDTH, shortened, write_line
from seqmill.results.terminal.job_logs import PROGRESS_LINE, LogReader
from seqmill.wording import counted

DRAW_EVERY_S = 0.5
READ_CLUSTER_LOGS_EVERY_S = 5.0
"""Seldom, because they lie on a shared file system."""
SHORTEST_SUMMARY = 40
_SAVE_CURSOR, _RESTORE_CURSOR, _DOWN = "\x1b7", "\x1b8", "\x1bD"


STATUS_VARIABLE, STATUS_MARK = "SEQMILL_STATUS_LINES", "\0"
"""With the variable set, the live display is one line at a time that starts with the mark. That is
for `Project.run`, which reads a pipe."""


def can_draw() -> bool:
    has_terminal = sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb"
    return has_terminal or STATUS_VARIABLE in os.environ


@dataclass
class _RunningJob:
    label: str
    log: LogReader | None
    """None for a job that has no log in the store, such as a rule of the user's."""
    is_on_cluster: bool = False
    is_queued: bool = False
    needs_terminal: bool = False
    started: float = field(default_factory=time.monotonic)
    progress: str = ""


class Display:
    """Jobs are known by Snakemake's job ids. Any thread may call any method."""

    def __init__(self, *, shows_progress: bool, is_live: bool) -> None:
        self._shows_progress, self._is_live = shows_progress, is_live
        self._running: dict[int, _RunningJob] = {}
        self._finished: list[_RunningJob] = []
        self._done = self._total = self._failed = 0
        self._started = time.monotonic()
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._refresher: threading.Thread | None = None

    def job_started(
        self, job_id: int, label: str, log: LogReader | None, *, needs_terminal: bool = False
    ) -> None:
        """`needs_terminal` pauses the live display, for a job that prints whatever it likes."""
        with self._lock:
            self._running[job_id] = _RunningJob(label, log, needs_terminal=needs_terminal)
            if self._is_live:
                self._draw()
                self._keep_refreshing()

    def job_on_cluster(self, job_id: int) -> None:
        """A cluster job cannot print to this terminal, so its warnings are taken from its log."""
        with self._lock:
            if job := self._running.get(job_id):
                job.is_on_cluster, job.is_queued = True, job.log is not None
                self._keep_refreshing()

    def job_ended(self, job_id: int, *, has_failed: bool) -> None:
        """A finished job gets its line with the next `set_progress`, which has its number."""
        with self._lock:
            if job := self._running.pop(job_id, None):
                if job.is_on_cluster:
                    self._read_log(job)
                if has_failed:
                    self._failed += 1
                else:
                    self._finished.append(job)

    def set_progress(self, done: int, total: int) -> None:
        with self._lock:
            self._done, self._total = done, total
            finished, self._finished = self._finished, []
            for number, job in enumerate(finished, done - len(finished) + 1):
                if self._shows_progress:
                    _print(self._line_of_finished(job, number))

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            for job in self._running.values():
                if job.is_on_cluster:
                    self._read_log(job)
            self._running.clear()
            if self._is_live:
                self._draw()

    def _keep_refreshing(self) -> None:
        if self._refresher is None:  # Not before a job starts, so that a no-op run pays nothing.
            self._refresher = threading.Thread(target=self._refresh_until_closed, daemon=True)
            self._refresher.start()

    def _refresh_until_closed(self) -> None:
        next_cluster_read = 0.0
        while not self._closed.wait(DRAW_EVERY_S):
            if reads_cluster_logs := time.monotonic() >= next_cluster_read:
                next_cluster_read = time.monotonic() + READ_CLUSTER_LOGS_EVERY_S
            with self._lock, suppress(OSError):  # The terminal may be gone.
                for job in self._running.values():
                    if reads_cluster_logs if job.is_on_cluster else self._is_live:
                        self._read_log(job)
                if self._is_live and not self._closed.is_set():
                    self._draw()

    def _read_log(self, job: _RunningJob) -> None:
        if job.log is None:
            return
        if job.is_queued and job.log.has_grown():
            job.is_queued, job.started = False, time.monotonic()
        if job.is_on_cluster:
            for warning in job.log.new_warnings():
                _print(f"{job.label} | {warning}")
        if self._is_live and not job.is_queued:
            job.progress = job.log.progress()

    def _line_of_finished(self, job: _RunningJob, number: int) -> str:
        count = f"[{number:{len(str(self._total))}}/{self._total}]"
        seconds = job.log.seconds() if job.log else None  # This leaves out the wait in a queue.
        took = clock(time.monotonic() - job.started if seconds is None else seconds)
        line = f"{count} {took}  {job.label}"
        if summary := job.log and job.log.summary():
            room = max(LINE_WIDTH - cell_len(line) - len(" | "), SHORTEST_SUMMARY)
            line += f" | {shortened(printable(summary), room)}"
        return line

    def _live_lines(self, columns: int, rows: int) -> list[str]:
        jobs = list(self._running.values())
        if self._closed.is_set() or any(job.needs_terminal for job in jobs):
            return []
        running = [job for job in jobs if not job.is_queued]
        counts = {
            "running": len(running),
            "queued": len(jobs) - len(running),
            "failed": self._failed,
        }
        states = "".join(f", {count:,} {state}" for state, count in counts.items() if count)
        elapsed = clock(time.monotonic() - self._started)
        overall = f"{self._done:,} of {counted(self._total, 'job')} done{states}  ({elapsed})"
        shown = running[: max(rows - 5, 0)]
        width = min(max((cell_len(job.label) for job in shown), default=0), columns // 2)
        lines = [_line_of_running(job, width) for job in shown]
        return [shortened(printable(line), columns - 1) for line in (*lines, overall)]

    def _draw(self) -> None:
        with suppress(OSError):
            if STATUS_VARIABLE in os.environ:
                *running, overall = self._live_lines(2 * LINE_WIDTH, 6) or [""]
                status = " | ".join([overall, *running])
                write_line(STATUS_MARK + shortened(status, LINE_WIDTH))
                return
            terminal = sys.stderr.fileno()
            if not _is_in_foreground(terminal):
                return
            columns, rows = os.get_terminal_size(terminal)
            text = ERASE_BELOW
            if lines := self._live_lines(columns or LINE_WIDTH, rows or 24):
                # Scroll first, so that the saved position stays right. The cursor's own row is
                # left blank for a library that prints without erasing.
                text += f"{_DOWN * len(lines)}\x1b[{len(lines)}A{_SAVE_CURSOR}"
                text += "".join(f"\r\n{line}" for line in lines) + _RESTORE_CURSOR
            sys.stderr.write(text)
            sys.stderr.flush()


def _print(line: str) -> None:
    with suppress(OSError):  # The jobs go on if the terminal is gone.
        write_line(printable(line))


def _line_of_running(job: _RunningJob, label_width: int) -> str:
    """The time left comes before the details, which a narrow terminal cuts off."""
    label = set_cell_size(shortened(job.label, label_width), label_width)
    if not (found := PROGRESS_LINE.match(job.progress)):
        return f"{label}  {clock(time.monotonic() - job.started)}  {job.progress}"
    percent, *details, time_left = found["details"].split("  ")
    return "  ".join([label, f"[{found['bar'][1::2]}] {percent:>4}", time_left, *details])


def _is_in_foreground(terminal: int) -> bool:
    """False after `snakemake &`, when the shell's prompt has the terminal."""
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:  # It is not this process's controlling terminal, so no shell competes for it.
        return True
