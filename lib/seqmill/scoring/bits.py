"""Bits per character of held-out text, beside what simpler models need for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqmill.scoring.bootstrap import with_interval


def per_character(bits: np.ndarray, characters: np.ndarray) -> dict[str, Any]:
    """All bits over all characters. Both are [texts], and the interval resamples whole texts."""
    return with_interval(np.column_stack([bits, characters]), lambda total: total[0] / total[1])


def bits_per_char(
    bits: np.ndarray, characters: np.ndarray, baselines: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    total = int(characters.sum())
    beside = {name: float(theirs.sum() / total) for name, theirs in baselines.items()}
    return {**per_character(bits, characters), "characters": total, "baselines": beside}
