"""A language model's weights: the grid that is tried on dev, and the values that a search uses."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from seqmill.data.part import Assets
from seqmill.errors import UserError
from seqmill.files.atomic import read_json

log = logging.getLogger(__name__)

MOST_EXTENSIONS = 6
TUNED_FILE = "tuned.json"

Trial = dict[str, float]
"""A value for each weight, and then the scores that they give."""
Extension = Callable[[float, int], float]
"""Given the value at an edge of the grid, and 1 or -1 for the direction, the next value."""


@dataclass
class Grid:
    values: dict[str, Sequence[float]]
    extensions: dict[str, Extension]
    """A weight that has one gets further values for as long as its outermost one is the best."""
    errors: Callable[[Trial], Any]
    tie: Callable[[Trial], float] = lambda trial: 0
    candidates: list[Trial] = field(default_factory=list)
    """Further weights to try, beside the combinations of `values`."""
    baselines: dict[str, Trial] = field(default_factory=dict)
    """Further weights whose results are kept beside the best one's, by name."""

    def search(self, evaluate: Callable[[list[Trial]], list[Trial]]) -> list[Trial]:
        """Try every combination of values. Further ones are returned only if they won."""
        values, errors = {name: list(each) for name, each in self.values.items()}, self.errors
        trials = planned = evaluate(_combinations(values))
        for _ in range(MOST_EXTENSIONS):
            count = len(trials)
            for name, extend in self.extensions.items():
                best, tried = min(trials, key=errors), values[name]
                direction = (best[name] == max(tried)) - (best[name] == min(tried))
                others = (errors(trial) for trial in trials if trial[name] != best[name])
                if (
                    direction
                    and best[name] != extend(best[name], direction)
                    and errors(best) < min(others)
                ):
                    tried.append(extend(best[name], direction))
                    log.info(
                        f"{name} {best[name]:g} is at the grid's edge, so {tried[-1]:g} is tried"
                    )
                    trials = trials + evaluate(_combinations(values | {name: tried[-1:]}))
            if len(trials) == count:
                break
        has_gained = min(map(errors, trials)) < min(map(errors, planned))
        return (trials if has_gained else planned) + (
            evaluate(self.candidates) if self.candidates else []
        )


def grid_of(tuning: Any, errors: Callable[[Trial], Any], **extensions: Extension) -> Grid:
    """The grid of the weights named, such as `alpha`, whose values are in `tuning.alphas`. Values
    that the user has listed are all that they want tried, so only the default ones are extended."""
    values = {name: getattr(tuning, f"{name}s") for name in extensions}
    usual = {name: getattr(type(tuning)(), f"{name}s") for name in extensions}
    return Grid(values, {n: e for n, e in extensions.items() if values[n] == usual[n]}, errors)


def dev_error(trial: Trial) -> float:
    return trial["wer"] if "wer" in trial else -trial["bleu"]


def read_tuned(assets: Assets) -> dict[str, Any]:
    return read_json(assets["tuning"] / TUNED_FILE) if "tuning" in assets else {}


def weights_for(decode: Any, assets: Assets, *names: str) -> dict[str, float]:
    """The weights that `decode` sets, and else the tuned ones. Empty until all are known."""
    given = {name: value for name in names if (value := getattr(decode, name)) is not None}
    if given and not {"language-model", "decoding-graph"} & assets.keys():
        raise UserError(f"`{min(given)}` has no effect, as the model has no `language_model`")
    known = read_tuned(assets) | given
    return {name: known[name] for name in names} if known.keys() >= set(names) else {}


def scaled(value: float, direction: int) -> float:
    return round(value * 1.5**direction, 3)


def shifted(value: float, direction: int) -> float:
    return value + direction * max(1, abs(value) // 2)


def _combinations(values: Mapping[str, Sequence[float]]) -> list[Trial]:
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]
