"""Timing rivals by turns, so that a change in the machine's load hits them alike."""

import time
from collections.abc import Callable
from statistics import median


def seconds_by_turns(rivals: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each rival's median time, after one round to warm up."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, rival in rivals.items():
            started = time.perf_counter()
            rival()
            times[name].append(time.perf_counter() - started)
    return {name: median(seconds[1:]) for name, seconds in times.items()}
