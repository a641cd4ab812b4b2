"""The `space` of an experiment's `trials`, checked against the settings that it names."""

from collections.abc import Callable
from typing import Any

from seqmill.engine.plan.config.keys import TrialKeys
from seqmill.engine.plan.config.sweeps import FIXED_KEYS
from seqmill.engine.plan.config.variant import SEED, Variant
from seqmill.errors import UserError
from seqmill.settings import affected_steps
from seqmill.training.trials import Range, Space

FOR_ONE_DEV_SET = (
    "Only scores on the same items can be ranked. (With `split`, filters apply to all splits: list "
    "the files under `splits` instead.)"
)


def checked_space(
    place: str, keys: TrialKeys, variant_with: Callable[[dict[str, Any]], Variant]
) -> tuple[Space, Variant]:
    """The space with whole numbers marked, and a variant from one of its corners.

    Values may be fine alone and not together, as widths and heads are. So it is enough that the
    lowest or the highest corner is valid, and any other invalid point is just a bad trial.
    """

    def corner(side: int) -> dict[str, Any]:
        ends = {key: each.ends if isinstance(each, Range) else each for key, each in space.items()}
        return {key: values[side] for key, values in ends.items()}

    space = dict(keys.space)
    for key in space:
        if key == SEED or key.partition(".")[0] in (*FIXED_KEYS, "resources", "label"):
            raise UserError(f"{place}.trials.space: `{key}` cannot be searched")
    try:
        variant = variant_with(corner(0))
    except UserError as error:
        try:
            variant = variant_with(corner(-1))
        except UserError:
            raise error from None
    for key, values in space.items():
        others = _alternatives(key, values, variant.sampled, variant_with)
        if any(each.corpus.dev_sets != variant.corpus.dev_sets for each in others):
            raise UserError(f"{place}.trials.space: `{key}` changes `dev`. {FOR_ONE_DEV_SET}")
        if fault := _unfair(key, variant):
            raise UserError(f"{place}.trials.space: `{key}` {fault}")
        if isinstance(values, Range) and not (values.low % 1 or values.high % 1):
            # The setting's own type decides, as `{low: 0, high: 1}` may be meant for dropout.
            whole = {"whole": True, "low": int(values.low), "high": int(values.high)}
            is_whole = isinstance(variant.typed_parameters.get(key), int)
            space[key] = values.model_copy(update=whole if is_whole else {"whole": False})
    return space, variant


def _alternatives(
    key: str,
    values: Range | list[Any],
    corner: dict[str, Any],
    variant_with: Callable[[dict[str, Any]], Variant],
) -> list[Variant]:
    """The corner with each value of one key. A value that is wrong by itself is refused."""
    found = []
    for value in values.ends if isinstance(values, Range) else values:
        try:
            found.append(variant_with(corner | {key: value}))
        except UserError as error:
            if f".{key}: " in str(error):
                raise
    return found


def _unfair(key: str, variant: Variant) -> str | None:
    """Why trials that differ in this key cannot be ranked by their training's dev score."""
    section, select_by = key.partition(".")[0], variant.settings.train.select_by
    if section in ("decode", "score", "tuning") or key == "train.select_by":
        return "does not change what a trial learns. Use a `sweep` for it."
    declared = affected_steps(type(variant.settings))
    steps = declared.get(key) or declared.get(section, ())
    if section == "language_model" and steps == ("prepare",):
        return "does not change what a trial learns. Use a `sweep` for it."
    changes_units = "encode" in steps or steps == ("prepare",) or section in ("family", "corpus")
    changes_data = section in ("corpora", "steps")  # Subwords are learned from the data.
    if select_by.endswith("loss") and (changes_units or changes_data):
        return (
            "may change the units in which the loss is counted, so losses cannot be compared. Rank "
            f"the trials by a metric, as in `train: {{select_by: {_first_metric(variant)}}}`."
        )
    return None


def _first_metric(variant: Variant) -> str:
    return next(iter(variant.family.score_names or ()), "<metric>")
