"""A quicker start and end for seqmill's own processes."""

import atexit
import gc


def spare_the_collector() -> None:
    """Importing torch or MLflow makes a million lasting objects. Left alone, Python's collector
    spends a second on searching them again and again, and once more at exit."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
