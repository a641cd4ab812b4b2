"""From utterances to the standardised features that a model takes, cached or on the fly."""

import logging
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.audio.features import compute_features, count_frames
from seqmill.data.audio.settings import FeatureSettings
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.errors import UserError
from seqmill.files.atomic import read_json, write_json
from seqmill.files.audio import read_samples
from seqmill.files.matrices import is_matrix, read_npy

log = logging.getLogger(__name__)

STATISTICS_FILE = "statistics.json"
UTTERANCES_MEASURED = 2000
LEAST_DEVIATION = 1e-5


def measure_features(settings: FeatureSettings, inputs: Mapping[str, Any], out: Path) -> None:
    """The mean and deviation of each feature, over utterances spread across the training set."""
    train = inputs["parsed.train"]
    count, sums = 0, None
    is_given = is_matrix(next(iter(train)).read())
    for utterance in islice(train, 0, None, -(-len(train) // UTTERANCES_MEASURED)):
        size = None if sums is None else sums.shape[1]
        features = _raw_features(utterance, settings, size, is_given).astype(np.float64)
        more = np.stack([features.sum(axis=0), np.square(features).sum(axis=0)])
        count, sums = count + len(features), more if sums is None else sums + more
    assert sums is not None
    mean, mean_square = sums / count
    deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
    statistics = {"mean": mean.tolist(), "deviation": deviation.tolist()}
    write_json(out / STATISTICS_FILE, statistics | ({"given": True} if is_given else {}))
    log.info(f"measured {len(mean)} features over {count:,} frames")


class FrontEnd:
    """`statistics` is the folder that `measure_features` wrote."""

    def __init__(self, settings: FeatureSettings, statistics: Path) -> None:
        self.settings = settings
        stored = read_json(statistics / STATISTICS_FILE)
        self._mean, self._deviation = np.array(stored["mean"]), np.array(stored["deviation"])
        self.size, self._is_given = len(self._mean), "given" in stored

    def features(self, utterance: Utterance) -> np.ndarray:
        """[frames, size], with at least one frame."""
        return self._standardised(
            _raw_features(utterance, self.settings, self.size, self._is_given)
        )

    def features_of_samples(self, samples: np.ndarray) -> np.ndarray:
        return self._standardised(compute_features(samples, self.settings))

    def encode(self, utterance: Utterance, *, keep_waveform: bool) -> dict[str, np.ndarray]:
        """An example's `features`. Beside `samples` they are [frames, 0]: a mere length."""
        if not keep_waveform:
            return {"features": self.features(utterance)}
        with utterance.named_in_errors():
            if is_matrix(content := utterance.read()):
                raise UserError(
                    "it has features and no waveform. Replace `augment` by `spec_augment`."
                )
            samples = _samples_of(content, self.settings)
        num_frames = count_frames(len(samples), self.settings)
        return {"features": np.empty((num_frames, 0), np.float32), "samples": samples}

    def features_of(self, example: Mapping[str, np.ndarray]) -> np.ndarray:
        """The features of what `encode` gave, either way."""
        if "samples" in example:
            return self.features_of_samples(example["samples"])
        return example["features"]

    def _standardised(self, features: np.ndarray) -> np.ndarray:
        if self.settings.normalize == "none":
            return features
        mean, deviation = self._mean, self._deviation
        if self.settings.normalize == "utterance":
            mean, deviation = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
        return ((features - mean) / np.maximum(deviation, LEAST_DEVIATION)).astype(np.float32)


def _samples_of(content: bytes, settings: FeatureSettings) -> np.ndarray:
    return read_samples(content, settings.sample_rate, keep_scale=settings.level_db is not None)


def _raw_features(
    utterance: Utterance, settings: FeatureSettings, size: int | None, is_given: bool
) -> np.ndarray:
    """`is_given` says that the training data has features computed elsewhere."""
    with utterance.named_in_errors():
        if is_matrix(content := utterance.read()):
            features = read_npy(content)
            features = features if len(features) else np.zeros((1, features.shape[1]), np.float32)
        elif is_given:
            raise UserError(
                "it is a waveform, but the training data has features computed elsewhere, which "
                "seqmill cannot know how to make. Give its features, computed in the same way."
            )
        else:
            features = compute_features(_samples_of(content, settings), settings)
        if size not in (None, features.shape[1]):
            raise UserError(
                f"it has {features.shape[1]} features a frame, where the training data has {size}. "
                "Compute all features in the same way."
            )
        return features
