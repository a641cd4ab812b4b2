"""The progress of a training, as plain data. With the tensors, it is all that a resume needs.

No random state is saved, because each generator is reseeded from the seed and this progress.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from seqmill.training.settings import TrainSettings

Sums = dict[str, list[float]]
"""[numerator, denominator] by statistic."""
Pause = Callable[[bool], bool]
"""Stops the training if that has been asked for. All processes must call it equally often, so each
says whether it has more to do, and learns whether any has."""


def add_sums(total: Sums, more: Sums) -> Sums:
    for name, (numerator, denominator) in more.items():
        before = total.get(name, [0.0, 0.0])
        total[name] = [before[0] + numerator, before[1] + denominator]
    return total


def ratios(sums: Sums) -> dict[str, float]:
    return {name: top / bottom for name, (top, bottom) in sums.items() if bottom}


@dataclass(frozen=True)
class Criterion:
    """The dev score that ranks epochs."""

    name: str
    lower_is_better: bool = True
    measure: Callable[[Any, Pause], float] | None = None
    """Decodes dev with a model and returns the score. None if the model's statistics include it."""
    needs_trial: bool = False
    """Call `measure` once before the first update, to find a fault in the user's code early."""

    def cost(self, statistics: dict[str, float]) -> float:
        """The score, negated if necessary so that lower is better. NaN counts as worst."""
        score = statistics[self.name] if self.lower_is_better else -statistics[self.name]
        return score if math.isfinite(score) else math.inf


@dataclass
class TrainingState:
    batch: int = 0
    """Batches done in the current epoch."""
    updates: int = 0
    seen: int = 0
    """The number of tokens or frames trained on so far, without padding."""
    skipped: int = 0
    skipped_in_a_row: int = 0
    seconds: float = 0.0
    first_losses: dict[str, float] = field(default_factory=dict)
    """The `dev` loss before this training's first update, and that update's `train` loss."""
    epoch_sums: Sums = field(default_factory=dict)
    """The training loss so far in the current epoch."""
    train_loss: float = 0.0
    """The mean training loss of the last finished epoch."""
    unlogged: Sums = field(default_factory=dict)
    """Training statistics since the last point of the curves."""
    epochs: list[dict[str, Any]] = field(default_factory=list)
    """For each finished epoch: its `updates`, `rate` and `dev` statistics."""
    continued_after: int = 0
    """With `continue_from`, the number of epochs that the earlier training did."""
    lost_epochs: list[int] = field(default_factory=list)
    """The epochs of that earlier training whose weights are gone, or suit another network."""

    def dev_scores(self, criterion: Criterion) -> list[float]:
        """One score per finished epoch, such that lower is better."""
        return [criterion.cost(epoch["dev"]) for epoch in self.epochs]

    def ranked_epochs(self, criterion: Criterion) -> list[int]:
        """The epochs, counted from 1, best first. Ties go to the earlier epoch."""
        scores = self.dev_scores(criterion)
        return sorted(range(1, len(scores) + 1), key=lambda epoch: scores[epoch - 1])

    def kept_epochs(self, settings: TrainSettings, criterion: Criterion) -> list[int]:
        """The epochs that the model would be made from, if training ended now."""
        count = 1 if settings.keep in ("best", "last") else settings.average
        wanted = list(range(len(self.epochs), 0, -1))
        if settings.keep.endswith("best"):
            wanted = self.ranked_epochs(criterion)
        return sorted([epoch for epoch in wanted if epoch not in self.lost_epochs][:count])
