"""A metric's statistics by item, and 95% intervals from resampling those items."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

RESAMPLES = 1000
SEED = 12345


@dataclass(frozen=True)
class ItemStatistics:
    """All that is needed to score any subset of a test set by one metric."""

    rows: np.ndarray
    """[items, statistics]"""
    score: Callable[[np.ndarray, int], float]
    """From the sum of some rows, and their number, to the score of those items."""
    is_percentage: bool = False
    item_score: Callable[[np.ndarray], float] | None = None
    """From one row to that item's score, where `score` does not suit a single item."""
    is_scored: np.ndarray | None = None
    """[items of the split], if some of them have no row, as sentences without a label."""

    def with_interval(self) -> dict[str, Any]:
        """The score, and the bounds of its 95% percentile bootstrap interval.

        Every system gets the same `resamples` of a split, so two systems' resamples are paired.
        """
        random, items = np.random.default_rng(SEED), len(self.rows)
        rows = self.rows.astype(np.float64)
        draws = (random.integers(items, size=items) for _ in range(RESAMPLES))
        resamples = Resamples(
            float(self.score(np.bincount(draw, minlength=items) @ rows, items)) for draw in draws
        )
        resamples.statistics = self
        low, high = interval(np.array(resamples), items, self.is_percentage)
        value = float(self.score(rows.sum(axis=0), items))
        return {"value": value, "low": low, "high": high, "resamples": resamples}

    def subset(self, is_chosen: np.ndarray) -> Self:
        """`is_chosen` is [items of the split]."""
        if self.is_scored is not None:
            is_chosen = is_chosen[self.is_scored]
        return replace(self, rows=self.rows[is_chosen], is_scored=None)

    def item_scores(self) -> np.ndarray:
        """[items of the split], with NaN for an item that has no score by itself."""
        with np.errstate(all="ignore"):
            scores = np.array(list(map(self._score_alone, self.rows.astype(np.float64))))
        scores[np.isinf(scores)] = np.nan
        if self.is_scored is None:
            return scores
        of_all = np.full(len(self.is_scored), np.nan)
        of_all[self.is_scored] = scores
        return of_all

    def _score_alone(self, row: np.ndarray) -> float:
        try:
            return float(self.item_score(row) if self.item_score else self.score(row, 1))
        except Exception:  # A user's metric was written for test sets, and may fail on one item.
            return math.nan


class Resamples(list[float]):
    """The scores of the resamples. To a scorer and to JSON this is a plain list. It also carries
    the statistics, so that error analysis works with any scorer that calls `with_interval`."""

    statistics: ItemStatistics

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # The statistics hold functions, which cannot be pickled.


def with_interval(statistics: np.ndarray, metric: Callable[[np.ndarray], float]) -> dict:
    """The metric's value, and the bounds of its 95% percentile bootstrap interval.

    `statistics` is [items, k], and `metric` maps a sum of its rows to a score. Every system
    gets the same `resamples` of a split, so two systems' resamples are paired.
    """

    def score(totals: np.ndarray, count: int) -> float:
        # `metric` may divide by the size of the whole split, so a subset is scaled up to that.
        return metric(totals * (len(statistics) / count))

    return ItemStatistics(statistics, score).with_interval()


def interval(resamples: np.ndarray, items: int, is_percentage: bool) -> tuple[float, float]:
    """The 95% percentile interval of the resamples' scores.

    If no item has an error, no resample has one either, and the interval would be [0, 0]. For a
    percentage at 0 or 100, the other bound is then the exact binomial (Clopper-Pearson) limit on
    the share of items that would go the other way.
    """
    low, high = np.percentile(resamples, [2.5, 97.5]).tolist()
    if is_percentage and math.isclose(low, high):
        unseen = 100 * (1 - 0.025 ** (1 / items))
        if high == 0:
            return low, unseen
        if math.isclose(low, 100):
            return 100 - unseen, high
    return low, high


def take_resamples(scores: dict[str, dict]) -> dict[str, list[float]]:
    """Remove the resamples from a scorer's result, and return them by metric. Significance tests
    need them, and readers of `scores.json` do not."""
    return {name: score.pop("resamples") for name, score in scores.items() if "resamples" in score}


def statistics_behind(resamples: dict[str, list[float]], items: int) -> dict[str, ItemStatistics]:
    """By metric, for those metrics that were computed from the `items` of the split. A family of
    the user's own may resample something else, such as documents."""
    found = {key: each.statistics for key, each in resamples.items() if isinstance(each, Resamples)}
    return {
        metric: each
        for metric, each in found.items()
        if len(each.rows if each.is_scored is None else each.is_scored) == items
    }
