"""A job's messages go to its log file, and to the terminal under its label."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from seqmill.progress import ERASE_BELOW, live_log

DISPLAY_VARIABLE = "SEQMILL_DISPLAY"
"""How Snakemake's main process tells its jobs what to print. Without it they print everything."""
BRIEF, LIVE = "brief", "live"
"""With either, a job prints only its warnings, and what it is waiting for. With LIVE it first
erases the live display."""
PROGRESS_FILE = "progress"
"""Lies beside the log of a running job, and holds its latest line of progress."""
LOG_LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (?P<message>.*)")


class _Lines(logging.Formatter):
    def __init__(self, prefix: str) -> None:
        super().__init__(f"{prefix}%(kind)s%(message)s", "%Y-%m-%d %H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        record.kind = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return super().format(record)


class _LatestLine(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            self.path.write_bytes(record.getMessage().encode(errors="replace"))

    def forget(self) -> None:
        with suppress(OSError):
            self.path.unlink()


class _Warnings(logging.Filter):
    """Passes warnings with the indented lines that follow them, and why a job stands still."""

    _is_in_warning = False

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_detail = self._is_in_warning and message.startswith(" ")
        self._is_in_warning = is_detail or record.levelno > logging.INFO
        return self._is_in_warning or "waiting for " in message


@contextmanager
def job_log(path: Path, label: str, terminal_stream: TextIO | None = None) -> Iterator[None]:
    display = os.environ.get(DISPLAY_VARIABLE)
    terminal = logging.StreamHandler(terminal_stream)
    erase = ERASE_BELOW if display == LIVE and terminal.stream.isatty() else ""
    terminal.setFormatter(_Lines(erase + label.replace("%", "%%") + " | "))
    terminal.addFilter(lambda record: not hasattr(record, "log_file_only"))
    if display:
        terminal.addFilter(_Warnings())
    file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    file.setFormatter(_Lines("%(asctime)s "))
    progress = _LatestLine(path.with_name(PROGRESS_FILE))
    progress.forget()  # A killed job leaves its last line behind.

    logging.raiseExceptions = False  # A closed terminal or a full disk must not add tracebacks.
    logger = logging.getLogger("seqmill")
    logger.setLevel(logging.INFO)
    handlers: dict[logging.Handler, logging.Logger]
    handlers = {terminal: logger, file: logger, progress: live_log}
    for handler, source in handlers.items():
        source.addHandler(handler)
    try:
        yield
    finally:
        for handler, source in handlers.items():
            source.removeHandler(handler)
        progress.forget()
        with suppress(OSError):
            file.close()
