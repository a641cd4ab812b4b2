"""Augmentation of features."""

import numpy as np

from seqmill.data.audio.settings import SpecAugmentSettings


def spec_augment(
    features: np.ndarray, settings: SpecAugmentSettings, random: np.random.Generator
) -> np.ndarray:
    """A changed copy of [frames, features]. What is hidden becomes 0, the standardised mean."""
    num_frames, size = features.shape
    if change := settings.time_stretch:
        stretched = max(1, round(num_frames * random.uniform(1 - change, 1 + change)))
        features = _rows_at(features, np.linspace(0, num_frames - 1, stretched))
    if change := settings.frequency_warp:
        features = _rows_at(features.T, np.arange(size) * random.uniform(1 - change, 1 + change)).T
    features = features.copy()
    for _ in range(settings.frequency_masks):
        _hide_rows(features.T, min(settings.frequency_width, size), random)
    longest = min(settings.time_width, int(settings.time_share * len(features)))
    for _ in range(settings.time_masks):
        _hide_rows(features, longest, random)
    return features


def _rows_at(matrix: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Rows by linear interpolation. Past the end, the last row holds."""
    before = places.astype(np.intp)
    lower, upper = (matrix.take(rows, axis=0, mode="clip") for rows in (before, before + 1))
    return lower + (places - before).astype(matrix.dtype)[:, None] * (upper - lower)


def _hide_rows(matrix: np.ndarray, most: int, random: np.random.Generator) -> None:
    count = random.integers(most + 1)
    start = random.integers(len(matrix) - count + 1)
    matrix[start : start + count] = 0
