"""Whether a training has diverged.

Losses are judged by how far they have risen above their values at the start, and not by their
ratio to them: a loss may be negative, or nearly 0 for a model that is fine-tuned. A high dev loss
beside a low training loss is overfitting, which choosing the best epoch deals with.
"""

import math

from seqmill.errors import UserError
from seqmill.training.state import Criterion, TrainingState

LEAST_SCALE = 5
"""A rise is measured in multiples of the first loss, or of this many nats if that is more. It is
about the loss of guessing among a few hundred units."""
RISE_AT_THE_END, RISE_OF_THE_MODEL, RISE_BEYOND_RECOVERY = 2, 10, 100
FREE_SKIPS = 20
"""Float16's loss scaling skips some updates at the start, until it has found its scale."""

REMEDY = (
    "Lower `train.learning_rate`, lengthen `train.warmup`, set `train.clip_norm`, or set "
    "`train.mixed_precision: false`."
)
TO_USE_IT = "To decode and score it all the same, set `train.may_diverge: true`."


class DivergenceError(UserError):
    def __init__(self, how: str, advice: str = "") -> None:
        super().__init__(f"the training diverged: {how}. {REMEDY} {advice}".strip())
        self.how = how


def divergence(state: TrainingState, criterion: Criterion, kept: list[int] | None) -> str | None:
    """When and how the training diverged, or None. `kept` has the epochs of its model once it has
    ended. Until then, only what it is not expected to recover from counts."""
    skipped, updates = state.skipped, state.updates
    if skipped > FREE_SKIPS + updates / 10 or (kept and 2 * skipped > updates):
        return f"the loss or its gradient was not finite in {skipped:,} of {updates:,} updates"
    last = len(state.epochs)
    if last <= state.continued_after:
        return None

    def at(epoch: int) -> str:
        return f"after epoch {epoch} (update {state.epochs[epoch - 1]['updates']:,})"

    # A dev loss that was not finite even before training says nothing about the training.
    has_start = math.isfinite(start := state.first_losses.get("dev", 0.0))
    recent = range(max(state.continued_after, last - (1 if kept else 2)) + 1, last + 1)
    for name in dict.fromkeys([*["loss"] * has_start, criterion.name]):
        values = [state.epochs[epoch - 1]["dev"].get(name, 0.0) for epoch in recent]
        if (kept or len(values) == 2) and not any(map(math.isfinite, values)):
            return f"{at(recent[0])}, the dev {name} was {values[0]}"

    if not (has_start and {"dev", "train"} <= state.first_losses.keys()):
        return None
    rises = {epoch: RISE_OF_THE_MODEL for epoch in kept or () if epoch > state.continued_after}
    rise = RISE_AT_THE_END if kept else RISE_BEYOND_RECOVERY
    if _has_risen(state.train_loss, state.first_losses["train"], rise):
        rises[last] = rise
    for epoch, rise in rises.items():
        loss = state.epochs[epoch - 1]["dev"].get("loss", start)
        if _has_risen(loss, start, rise):
            # It is dated by the first epoch from which it never came down.
            while epoch - 1 > state.continued_after and _has_risen(
                state.epochs[epoch - 2]["dev"]["loss"], start, rise
            ):
                epoch -= 1
            loss = state.epochs[epoch - 1]["dev"]["loss"]
            return f"{at(epoch)}, the dev loss had risen from {start:.4g} to {loss:.4g}"
    return None


def _has_risen(loss: float, first: float, rise: float) -> bool:
    return not loss <= first + rise * max(abs(first), LEAST_SCALE)  # NaN has risen too.
