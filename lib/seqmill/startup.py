"""A quicker start and end for seqmill's own processes."""

import atexit
import gc


def freeze_gc() -> None:
    """Run Python's garbage collector less often, and not at exit. Importing torch or MLflow makes
    a million lasting objects, and searching those again and again costs a second."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
