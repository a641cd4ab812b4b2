"""Weighted graphs whose labels sit on their states."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

NEVER = -1e30
"""The logarithm of zero. Unlike infinity, it can be subtracted from itself."""

OUTSIDE = -1
"""The source of an arc that starts a path, and the target of one that ends it."""

Arc = tuple[int, int, float]
"""Its source, its target and the logarithm of its weight."""


class Graph(NamedTuple):
    """A path takes the label of each state that it enters. All weights are logarithms."""

    labels: np.ndarray
    """[states]"""
    start: np.ndarray
    """[states]"""
    final: np.ndarray
    """[states]"""
    arcs: np.ndarray
    """[arcs, 2]: source and target."""
    weights: np.ndarray
    """[arcs]"""

    @classmethod
    def of(cls, labels: Sequence[int], arcs: Sequence[Arc]) -> Self:
        start, final = np.full((2, len(labels)), NEVER, np.float32)
        inner, weights = [], []
        for source, target, weight in arcs:
            if source == OUTSIDE:
                start[target] = weight
            elif target == OUTSIDE:
                final[source] = weight
            else:
                inner.append((source, target))
                weights.append(weight)
        pairs = np.array(inner, np.int32).reshape(-1, 2)
        return cls(np.array(labels, np.int32), start, final, pairs, np.array(weights, np.float32))

    @classmethod
    def within(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The graph whose `_asdict()` is among these arrays."""
        return cls(*(arrays[field] for field in cls._fields))

    def shortest_path(self) -> int:
        """The fewest states from a start to an end."""
        reached, ends = self.start > NEVER, self.final > NEVER
        for length in range(1, len(reached) + 1):
            if (reached & ends).any():
                return length
            reached[self.arcs[reached[self.arcs[:, 0]], 1]] = True
        raise ValueError("the graph has no path")
