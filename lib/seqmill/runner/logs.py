"""A job's messages go to its log file, and to the terminal under its label."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO


class _Lines(logging.Formatter):
    def __init__(self, prefix: str) -> None:
        super().__init__(f"{prefix}%(kind)s%(message)s", "%Y-%m-%d %H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        record.kind = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return super().format(record)


@contextmanager
def job_log(path: Path, label: str, terminal_stream: TextIO | None = None) -> Iterator[None]:
    terminal = logging.StreamHandler(terminal_stream)
    terminal.setFormatter(_Lines(label.replace("%", "%%") + " | "))
    terminal.addFilter(lambda record: not hasattr(record, "log_file_only"))
    file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    file.setFormatter(_Lines("%(asctime)s "))

    logging.raiseExceptions = False  # A closed terminal or a full disk must not add tracebacks.
    logger = logging.getLogger("seqmill")
    logger.setLevel(logging.INFO)
    for handler in (terminal, file):
        logger.addHandler(handler)
    try:
        yield
    finally:
        for handler in (terminal, file):
            logger.removeHandler(handler)
        with suppress(OSError):
            file.close()
