"""Shows the library's log messages while a command runs."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def notes_on_stderr() -> Iterator[None]:
    """Show progress and warnings beside the command's output."""
    logger, handler = logging.getLogger("seqmill"), logging.StreamHandler(sys.stderr)
    level = logger.level
    handler.setFormatter(logging.Formatter("seqmill: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
