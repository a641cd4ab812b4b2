"""What changes as training goes on: the learning rate (warm-up, decay, Newbob) and shrinkage."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from seqmill.training.settings import NewbobSettings, ShrinkageSettings, TrainSettings
from seqmill.training.state import Criterion, TrainingState


@dataclass(frozen=True)
class Schedule:
    """How far a training has come, its learning rate there, and when it ends."""

    settings: TrainSettings
    criterion: Criterion
    size_of_pass: int
    """The tokens or frames in one pass over the training data."""

    def fraction(self, seen: float, updates: float) -> float:
        """The share of the whole training that is done."""
        settings = self.settings
        planned = self.size_of_pass * settings.epochs / settings.partition_epoch
        return min(1.0, max(seen / max(planned, 1), updates / (settings.max_updates or math.inf)))

    def is_out_of_updates(self, state: TrainingState) -> bool:
        return state.updates >= (self.settings.max_updates or math.inf)

    def is_finished(self, state: TrainingState) -> bool:
        epochs, patience = len(state.epochs), self.settings.patience
        if epochs >= self.settings.epochs or (self.is_out_of_updates(state) and state.batch == 0):
            return True
        best = max([state.continued_after, *state.ranked_epochs(self.criterion)[:1]])
        return patience is not None and epochs - best >= patience

    def epoch_rate(self, state: TrainingState) -> float:
        if self.settings.decay != "newbob" or not state.epochs:
            return self.settings.learning_rate
        rates = [epoch["rate"] for epoch in state.epochs]
        return newbob_rate(self.settings.newbob, rates, state.dev_scores(self.criterion))

    def rate_factor(self, state: TrainingState, size: int) -> float:
        """The factor on the epoch's rate for the next update, of `size` tokens or frames."""
        # At the update's middle, so that neither the first nor the last has a rate of zero.
        fraction = self.fraction(state.seen + size / 2, state.updates + 0.5)
        is_last = self.fraction(state.seen + size, state.updates + 1) == 1
        if is_last and self.settings.decay == "exponential":  # As in Kaldi: the final rate itself.
            fraction = 1.0
        return rate_factor(self.settings, fraction, state.updates + 1)


def rate_factor(settings: TrainSettings, fraction: float, update: int) -> float:
    """The factor on the epoch's rate for an update (from 1) at `fraction` of the training."""
    if not settings.warmup:
        ramp = math.inf
    else:
        ramp = (fraction if settings.warmup < 1 else update) / settings.warmup
    if ramp <= 1:
        return ramp
    warm_at = fraction / ramp
    decayed = (fraction - warm_at) / (1 - warm_at)
    match settings.decay:
        case "linear":
            return 1 - decayed
        case "cosine":
            return (1 + math.cos(math.pi * decayed)) / 2
        case "exponential":
            final = settings.final_learning_rate
            return (final / settings.learning_rate if final else 0.1) ** decayed
        case "inverse_sqrt":
            return ramp**-0.5
    return 1.0


def newbob_rate(newbob: NewbobSettings, rates: Sequence[float], scores: Sequence[float]) -> float:
    """The next epoch's rate, from the rate and dev score (lower is better) of each one so far."""
    rate, epoch = rates[-1], len(rates) + 1
    hold = newbob.min_num_epochs_per_new_lr
    interval = newbob.update_interval or newbob.num_epochs
    is_new = hold > 1 and len(set(rates[-hold:])) > 1
    if is_new or epoch == 2 or (interval > 1 and epoch % interval != 1):
        return rate

    def change(index: int) -> float:
        relative = (scores[index] - scores[index - 1]) / (abs(scores[index]) or 1.0)
        return relative * (rates[0] / rates[index] if newbob.relative_error_relative_lr else 1)

    mean = fmean(map(change, range(max(1, len(scores) - newbob.num_epochs), len(scores))))
    factor = newbob.decay if mean > newbob.relative_error_threshold else newbob.growth
    return max(rate * factor, newbob.min_learning_rate)


def shrink_factor(
    settings: ShrinkageSettings, rate: float, last_dev: Mapping[str, float] | None
) -> float:
    """`last_dev` holds the dev statistics of the epoch before, if there was one."""
    threshold = settings.saturation
    is_due = threshold is None or last_dev is None or last_dev["saturation"] > threshold
    return min(settings.factor if is_due else 1.0, 1 - settings.proportional * rate)
