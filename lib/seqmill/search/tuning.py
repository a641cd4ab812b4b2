"""The search on dev for a language model's weights."""

import logging
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

log = logging.getLogger(__name__)

MOST_EXTENSIONS = 6

Trial = dict[str, float]
"""A value for each weight, and then the error rates that they give."""
Extension = Callable[[float, int], float]
"""Given the value at an edge of the grid, and 1 or -1 for the direction, the next value."""


def search_grid(
    grid: Mapping[str, Sequence[float]],
    extensions: Mapping[str, Extension],
    evaluate: Callable[[list[Trial]], list[Trial]],
    errors: Callable[[Trial], Any],
) -> list[Trial]:
    """Try every combination of values. A weight that has an extension gets further values for as
    long as its outermost one is the best. Their trials are returned only if they won."""
    values = {name: list(each) for name, each in grid.items()}
    trials = planned = evaluate(_combinations(values))
    for _ in range(MOST_EXTENSIONS):
        count = len(trials)
        for name, extend in extensions.items():
            best, tried = min(trials, key=errors), values[name]
            direction = (best[name] == max(tried)) - (best[name] == min(tried))
            others = (errors(trial) for trial in trials if trial[name] != best[name])
            if direction and errors(best) < min(others):
                tried.append(extend(best[name], direction))
                log.info(f"{name} {best[name]:g} is at the grid's edge, so {tried[-1]:g} is tried")
                trials = trials + evaluate(_combinations(values | {name: tried[-1:]}))
        if len(trials) == count:
            break
    return trials if min(map(errors, trials)) < min(map(errors, planned)) else planned


def scaled(value: float, direction: int) -> float:
    return round(value * 1.5**direction, 3)


def shifted(value: float, direction: int) -> float:
    return value + direction * max(1, abs(value) // 2)


def _combinations(values: Mapping[str, Sequence[float]]) -> list[Trial]:
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]
