"""Intervals by resampling the test set."""

from collections.abc import Callable

import numpy as np

RESAMPLES = 1000
SEED = 12345


def with_interval(statistics: np.ndarray, metric: Callable[[np.ndarray], float]) -> dict:
    """The metric's value, and the bounds of its 95% percentile bootstrap interval.

    `statistics` is [items, k], and `metric` maps a sum of its rows to a score. Every system
    gets the same `resamples` of a split, so those pair with each other's.
    """
    random, items = np.random.default_rng(SEED), len(statistics)
    rows = statistics.astype(np.float64)
    scores = [
        metric(np.bincount(random.integers(items, size=items), minlength=items) @ rows)
        for _ in range(RESAMPLES)
    ]
    low, high = np.percentile(scores, [2.5, 97.5])
    return {
        "value": float(metric(rows.sum(axis=0))),
        "low": float(low),
        "high": float(high),
        "resamples": list(map(float, scores)),
    }


def take_resamples(scores: dict[str, dict]) -> dict[str, list[float]]:
    """Move them out of a scorer's result, by metric. They are for tests, not for readers."""
    return {name: score.pop("resamples") for name, score in scores.items() if "resamples" in score}
