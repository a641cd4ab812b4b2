"""The model that a training starts from: another experiment's, or one in a model folder."""

import math
from typing import Any

from seqmill.errors import UserError
from seqmill.training.settings import TrainSettings

ORIGIN_KEYS = ("init_from", "continue_from")
NOT_HANDED_DOWN = ("extends", "sweep", "inherit_sweep", "label", "models", "combine")


def named_origin(written: dict[str, Any]) -> tuple[str, str] | None:
    """The key that names an experiment's origin, and its value."""
    train = written.get("train")
    if not isinstance(train, dict):
        return None
    return next(((key, str(train[key])) for key in ORIGIN_KEYS if train.get(key)), None)


def heritable(written: dict[str, Any]) -> dict[str, Any]:
    """The settings that an experiment passes on to another that starts from its model."""
    train = {k: v for k, v in (written.get("train") or {}).items() if k not in ORIGIN_KEYS}
    return {k: v for k, v in written.items() if k not in NOT_HANDED_DOWN} | {"train": train}


def check_continuation(before: TrainSettings, now: TrainSettings, decodes_dev: bool) -> None:
    """Refuse a `continue_from` that changes a setting which must stay, or leaves nothing to
    train."""
    fixed = ["optimizer", "rate_scale", "freeze", "partition_epoch"]
    if decodes_dev:  # Earlier epochs compete for best too, with the scores that they got back then.
        fixed += ["select_by", "select_items", "select_decode"]
    # Each row of a batch carries a recurrent state over from the batch before.
    if "stream" in (before.order, now.order):
        fixed += ["order", "max_seqs"]
    if now.decay == "newbob":  # Newbob continues from the last epoch's learning rate.
        fixed.append("learning_rate")
    for key in fixed:
        if getattr(before, key) != getattr(now, key):
            raise UserError(
                f"`train.{key}` cannot change in a continued training. Use `init_from` instead."
            )
    old, new = ((each.epochs, each.max_updates or math.inf) for each in (before, now))
    if new[0] < old[0] or new[1] < old[1] or (new == old and not before.patience):
        raise UserError(
            "`train.continue_from`: `epochs` and `max_updates` count from the start of the first "
            f"training, so raise the limit at which it stopped (it has `epochs: {before.epochs}`"
            + (f" and `max_updates: {before.max_updates}`)" if before.max_updates else ")")
        )
