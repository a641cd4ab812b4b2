"""Whether a difference between two systems exceeds the variance from test items and seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

LEVEL = 0.05


@dataclass(frozen=True)
class Runs:
    """One system's scores by one metric."""

    values: np.ndarray
    """[seeds]"""
    resamples: np.ndarray
    """[seeds, resamples], on the same resamples of the test set for every system."""


def paired_p_value(system: Runs, baseline: Runs, items: int, same_models: bool = False) -> float:
    """Two-sided, for the difference of the means over seeds.

    A score varies for three reasons: the seed, the test items, and the interaction of the two. The
    bootstrap's variance includes the items and the interaction. The variance between seeds includes
    the seed and the interaction. So the interaction is estimated too, and subtracted once.

    With `same_models`, both systems decode the same trained models in the same order. Their seeds
    are then paired, and the variance that they share cancels.
    """
    if items < 2:
        return 1.0
    both = [system, baseline]
    if same_models:
        both = [Runs(system.values - baseline.values, system.resamples - baseline.resamples)]
    difference = abs(system.values.mean() - baseline.values.mean())
    of_items = (system.resamples.mean(axis=0) - baseline.resamples.mean(axis=0)).var(ddof=1)
    variance, freedom = of_items, items - 1.0
    if pooled := sum(len(runs.values) - 1 for runs in both):
        # The variance between seeds is pooled, so that one of the systems may have a single seed.
        per_square = sum(1 / len(runs.values) for runs in both) / pooled
        of_seeds = per_square * sum(_squares(runs.values) for runs in both)
        shifts = [runs.resamples - runs.resamples.mean(axis=1, keepdims=True) for runs in both]
        of_both = per_square * sum(_squares(shift).mean() for shift in shifts)
        variance = of_seeds + max(0.0, of_items - of_both)
        if of_seeds > 0:
            freedom = min(freedom, pooled * (variance / of_seeds) ** 2)  # Satterthwaite.
        else:
            variance = of_items
    if variance == 0:
        return float(difference == 0)
    return 2 * float(stdtr(freedom, -difference / math.sqrt(variance)))


def _squares(by_seed: np.ndarray) -> np.ndarray:
    return np.square(by_seed - by_seed.mean(axis=0)).sum(axis=0)


def holm(p_values: Sequence[float]) -> list[float]:
    """The Holm-Bonferroni correction, which keeps the chance of any false finding at LEVEL."""
    corrected, highest = list(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        highest = max(highest, min(1.0, p_values[index] * (len(p_values) - rank)))
        corrected[index] = highest
    return corrected
