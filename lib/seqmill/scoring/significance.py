"""Whether a difference between two systems is more than the luck of the test set and the seeds."""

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

    A score is taken as the sum of effects of the system, of its seed, of the test items, and of
    seed and items together. The bootstrap sees the last two, and the spread over seeds sees the
    second and the last. So the last is estimated and counted once.

    With `same_models`, both decode the same trainings in the same order, whose luck then cancels.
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
        # The seeds of both systems are taken to spread alike, so one of them may have only one.
        per_square = sum(1 / len(runs.values) for runs in both) / pooled
        of_seeds = per_square * sum(_squares(runs.values) for runs in both)
        shifts = [runs.resamples - runs.resamples.mean(axis=1, keepdims=True) for runs in both]
        of_both = per_square * sum(_squares(shift).mean() for shift in shifts)
        variance = of_seeds + max(0.0, of_items - of_both)
        if of_seeds > 0:
            freedom = min(freedom, pooled * (variance / of_seeds) ** 2)  # Satterthwaite's.
        else:
            variance = of_items
    if variance == 0:
        return float(difference == 0)
    return 2 * float(stdtr(freedom, -difference / math.sqrt(variance)))


def _squares(by_seed: np.ndarray) -> np.ndarray:
    return np.square(by_seed - by_seed.mean(axis=0)).sum(axis=0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false finding among them all stays at the level."""
    corrected, highest = list(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        highest = max(highest, min(1.0, p_values[index] * (len(p_values) - rank)))
        corrected[index] = highest
    return corrected
