"""How seqmill's own processes set up Python."""

import atexit
import gc
import sys
from io import TextIOWrapper


def freeze_gc() -> None:
    """Run Python's garbage collector less often, and not at exit. Importing torch or MLflow makes
    a million lasting objects, and searching those again and again costs a second."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def escape_what_stdout_lacks() -> None:
    """Print a backslash escape for a character that stdout cannot encode, instead of failing."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
