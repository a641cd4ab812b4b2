"""Accuracy of classes and of their polarity, with intervals, baselines and confusions."""

import csv
import io
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from seqmill.scoring.bootstrap import ItemStatistics


class Accuracy:
    """Pooled over all decisions. The bootstrap resamples whole items, because the decisions within
    one item, such as the nodes of a tree, are correlated."""

    def __init__(self, majority: Hashable) -> None:
        """`majority` is the commonest answer in training."""
        self._majority, self._majority_hits = majority, 0
        self._counts: list[tuple[int, int]] = []
        self._is_scored: list[bool] = []

    def add(self, decisions: Sequence[tuple[Hashable, Hashable]]) -> None:
        """One item's pairs of a reference and an output."""
        self._is_scored.append(bool(decisions))
        if decisions:
            hits = sum(reference == output for reference, output in decisions)
            self._counts.append((hits, len(decisions)))
            self._majority_hits += sum(reference == self._majority for reference, _ in decisions)

    def score(self) -> dict[str, Any] | None:
        """None if there was nothing to decide."""
        if not self._counts:
            return None
        counts = np.array(self._counts)
        hits, total = counts.sum(axis=0).tolist()
        statistics = ItemStatistics(
            counts,
            lambda sums, _: 100 * sums[0] / sums[1],
            is_percentage=True,
            is_scored=np.array(self._is_scored),
        )
        return {
            **statistics.with_interval(),
            "correct": hits,
            "total": total,
            "baselines": {"the majority class": 100 * self._majority_hits / total},
        }


def confusion_matrices(
    counts: Mapping[str, Counter[tuple[str, str]]], classes: Sequence[str]
) -> str:
    """A table with a row for each scope and reference, and a column for each output."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(["nodes", "reference", *classes])
    for scope, pairs in counts.items():
        unknown = sorted({reference for reference, _ in pairs} - set(classes))
        for reference in (*classes, *unknown):
            writer.writerow([scope, reference, *(pairs[reference, output] for output in classes)])
    return text.getvalue()
