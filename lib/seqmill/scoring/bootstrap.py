"""Intervals by resampling the test set."""

from collections.abc import Callable

import numpy as np

RESAMPLES = 1000
SEED = 12345


def with_interval(statistics: np.ndarray, metric: Callable[[np.ndarray], float]) -> dict:
    """The metric's value, and the bounds of its 95% percentile bootstrap interval.

    `statistics` is [items, k], and `metric` maps a sum of its rows to a score.
    """
    random, items = np.random.default_rng(SEED), len(statistics)
    rows = statistics.astype(np.float64)
    scores = [
        metric(np.bincount(random.integers(items, size=items), minlength=items) @ rows)
        for _ in range(RESAMPLES)
    ]
    low, high = np.percentile(scores, [2.5, 97.5])
    return {"value": float(metric(rows.sum(axis=0))), "low": float(low), "high": float(high)}
