"""The model that a training starts from: another experiment's, or one in a model folder."""

import json
import math
from collections.abc import Iterable
from typing import Any

from seqmill.engine.trained.folder import ModelFolder
from seqmill.errors import UserError, did_you_mean
from seqmill.families.family import Family, FamilySettings, network_settings
from seqmill.settings import checked
from seqmill.training.settings import TrainSettings

ORIGIN_KEYS = ("init_from", "continue_from")
ABOUT_ORIGIN = (*ORIGIN_KEYS, "may_change")
OWN_PARTS = ("model.replace", "model.losses")
NOT_HANDED_DOWN = (
    "extends",
    "sweep",
    "inherit_sweep",
    "seeds",
    "trials",
    "label",
    "models",
    "combine",
)


def named_origin(written: dict[str, Any]) -> tuple[str, str] | None:
    """The key that names an experiment's origin, and its value."""
    train = written.get("train")
    if not isinstance(train, dict):
        return None
    return next(((key, str(train[key])) for key in ORIGIN_KEYS if train.get(key)), None)


def heritable(written: dict[str, Any]) -> dict[str, Any]:
    """The settings that an experiment passes on to another that starts from its model."""
    train = {k: v for k, v in (written.get("train") or {}).items() if k not in ABOUT_ORIGIN}
    return {k: v for k, v in written.items() if k not in NOT_HANDED_DOWN} | {"train": train}


def check_same_network(family: Family, origin: Any, now: FamilySettings) -> None:
    """Refuse a setting with which the weights of the origin, a variant or a model folder, may
    compute something else. That is any setting of the network that is not known to be harmless."""
    # The settings of a vocabulary, such as `bpe.size`, are compared where that is inherited.
    seen = {name for step in ("encode", "train", "package") for name in family.step_sections[step]}
    sections = {name.partition(".")[0] for name in seen} - {"train"}
    if isinstance(origin, ModelFolder):
        stored = origin.inheritance["sections"] | origin.sections
        before, sections = checked(family.settings, stored), sections & stored.keys()
    else:
        before = origin.settings
    family.check_origin(before, now)
    old, new = (network_settings(each, sections) for each in (before, now))
    keys = [key for key in {**old, **new} if _is_within(key, seen)]
    for meant in now.train.may_change:
        if not any(_is_within(key, [meant]) for key in keys):
            raise UserError(
                f"`train.may_change`: `{meant}` is no setting of the network. "
                + did_you_mean(meant, keys)
            )
    free = (*OWN_PARTS, *family.may_change, *now.train.may_change)
    for key in keys:
        if old.get(key) != new.get(key) and not _is_within(key, free):
            name = now.train.init_from or now.train.continue_from
            was, is_now = (json.dumps(values.get(key)) for values in (old, new))
            raise UserError(
                f"`{key}` is {is_now}, but the weights of `{name}` were trained with {was}, and "
                "would compute something else or not fit. Keep that value, or if you mean to "
                f"change it, write `train: {{may_change: [{key}]}}`."
            )


def _is_within(key: str, names: Iterable[str]) -> bool:
    """Whether the dotted key is one of these, or belongs to one of these sections."""
    return any(f"{key}.".startswith(f"{name}.") for name in names)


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
