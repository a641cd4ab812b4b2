"""How much the weights shrink before an epoch."""

from collections.abc import Mapping

from seqmill.training.settings import ShrinkageSettings


def shrink_factor(
    settings: ShrinkageSettings, rate: float, last_dev: Mapping[str, float] | None
) -> float:
    """`last_dev` holds the dev statistics of the epoch before, if there was one."""
    threshold = settings.saturation
    is_due = threshold is None or last_dev is None or last_dev["saturation"] > threshold
    return min(settings.factor if is_due else 1.0, 1 - settings.proportional * rate)
