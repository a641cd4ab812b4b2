"""Metrics of the user's own, which `score.metrics` names."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from seqmill.errors import UserError
from seqmill.own_code import import_own
from seqmill.scoring.bootstrap import ItemStatistics
from seqmill.wording import counted


class Metric(ABC):
    """A metric that counts errors, or that is computed from summed statistics, as F1 is.

    Where higher is better and the score is a mean over items, a function `(outputs, items)` that
    returns one number per item will do.
    """

    lower_is_better: ClassVar[bool] = False

    @abstractmethod
    def statistics(self, outputs: list[str], items: list[Any]) -> Any:
        """For each item, one number or a row of numbers."""

    def score(self, totals: np.ndarray, count: int) -> float:
        """The score from the sum of those rows over `count` items. By default, the mean."""
        return totals.item() / count


class _Mean(Metric):
    def __init__(self, function: Callable[[list[str], list[Any]], Any]) -> None:
        self._function = function

    def statistics(self, outputs: list[str], items: list[Any]) -> Any:
        return self._function(outputs, items)


class OwnMetric:
    """A user's function or class, with checks on what it returns."""

    def __init__(self, reference: str) -> None:
        self._reference, code = reference, import_own(reference)
        if isinstance(code, type) and issubclass(code, Metric):
            self._metric = code()
        elif callable(code) and not isinstance(code, type):
            self._metric = _Mean(code)
        else:
            raise self._fault("must be a function, or a subclass of `seqmill.extend.Metric`")
        self.lower_is_better = bool(self._metric.lower_is_better)

    def value(self, outputs: Sequence[str], items: Sequence[Any]) -> float:
        return self._score(self._rows(outputs, items).sum(axis=0), len(items))

    def with_interval(self, outputs: Sequence[str], items: Sequence[Any]) -> dict[str, Any]:
        score = ItemStatistics(self._rows(outputs, items), self._score).with_interval()
        return {**score, "lower_is_better": self.lower_is_better}

    def _rows(self, outputs: Sequence[str], items: Sequence[Any]) -> np.ndarray:
        """[items, statistics]"""
        found = self._metric.statistics(list(outputs), list(items))
        try:
            rows = np.array(list(found), np.float64)
        except (TypeError, ValueError):
            raise self._fault(
                f"must return a list with numbers for each item, but it returned {found!r:.60}"
            ) from None
        if len(rows) != len(items):
            raise self._fault(
                f"returned {counted(len(rows), 'value')} for {counted(len(items), 'item')}"
            )
        rows = rows.reshape(len(items), -1)
        if rows.shape[1] != 1 and type(self._metric).score is Metric.score:
            raise self._fault(
                f"returned {rows.shape[1]} numbers for each item. To combine them, subclass "
                "`seqmill.extend.Metric` and define `score`."
            )
        if not (is_finite := np.isfinite(rows).all(axis=1)).all():
            raise self._fault(f"returned no finite number for item {is_finite.argmin() + 1}")
        return rows

    def _score(self, totals: np.ndarray, count: int) -> float:
        with np.errstate(divide="ignore", invalid="ignore"):
            score = float(self._metric.score(totals, count))
        if not np.isfinite(score):
            raise self._fault(
                f"scores {score} for the totals {totals.tolist()}. A resample of the test set may "
                "lack any kind of item, so guard each division against zero."
            )
        return score

    def _fault(self, what: str) -> UserError:
        return UserError(f"`score.metrics`: `{self._reference}` {what}")
