"""Timing rivals by turns, so that a change in the machine's load hits them alike."""

import time
from collections.abc import Callable
from statistics import median


def seconds_by_turns(
    rivals: dict[str, Callable[[], object]],
    rounds: int,
    clock: Callable[[], float] = time.process_time,
    most_seconds: float = float("inf"),
) -> dict[str, float]:
    """Each rival's median CPU time, after one round to warm up. Rivals that work in another
    process need `time.perf_counter` as the clock, and an idle machine. No further round
    starts once the timed ones have taken `most_seconds`."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, rival in rivals.items():
            started = clock()
            rival()
            times[name].append(clock() - started)
        if sum(sum(seconds[1:]) for seconds in times.values()) > most_seconds:
            break
    return {name: median(seconds[1:]) for name, seconds in times.items()}
