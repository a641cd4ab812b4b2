"""Speech as frames of features, which are augmented anew in each epoch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqmill.data.audio.spec_augment import spec_augment
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.part import Assets, Preparation
from seqmill.data.views.view import View
from seqmill.data.views.waveforms import open_augmenter, sounds_preparation
from seqmill.errors import UserError


class Features(View):
    """`features` is [frames, size]. With `augment`, the example holds `samples` instead, and the
    features are computed for each batch."""

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.audio.front_end import FrontEnd

        self._front_end = FrontEnd(settings.features, assets["statistics"])
        self.size, self._spec_augment = self._front_end.size, settings.spec_augment
        self._augmenter = open_augmenter(settings, assets, settings.features.sample_rate)
        # Decided by the asset and not by `augment`, so that experiments with different
        # augmentations share one encoding.
        self._keeps_waveform = "sounds" in assets

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        measure = "seqmill.data.audio.front_end:measure_features"
        statistics = Preparation("feature-statistics", measure, settings.features)
        return {"statistics": statistics, **sounds_preparation(settings, ("encode", "train"))}

    @classmethod
    def check_training_items(cls, items: object, settings: Any, assets: Assets) -> None:
        # Not in `check`, by which stored models would no longer open.
        if not any(
            each.type == "volume" and each.prob for each in getattr(settings, "augment", ())
        ):
            return
        if settings.features.level_db is not None:
            cause, remedy = "`features.level_db`", "Set that to `null`"
        elif settings.features.normalize == "utterance":
            cause, remedy = "`features.normalize: utterance`", "Normalise in another way"
        else:
            return
        raise UserError(
            f"the augmentation `volume` has no effect, as {cause} undoes any gain. {remedy}, or "
            "remove `volume` from `augment`."
        )

    def encode(self, item: Utterance) -> Example:
        return self._front_end.encode(item, keep_waveform=self._keeps_waveform)

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        """The example after `augment` and `spec_augment`."""
        features = example["features"]
        if self._augmenter:
            samples = self._augmenter(example["samples"], random)
            features = self._front_end.features_of_samples(samples)
        rest = {name: values for name, values in example.items() if name != "samples"}
        return {**rest, "features": spec_augment(features, self._spec_augment, random)}

    def of(self, example: Example) -> np.ndarray:
        """[frames, size]"""
        return self._front_end.features_of(example)

    def collate(self, examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
        """[batch, frames, size] with zeros for padding, and the lengths."""
        features = list(map(self.of, examples))
        padded = np.zeros((len(features), max(map(len, features)), self.size), np.float32)
        for row, frames in zip(padded, features, strict=True):
            row[: len(frames)] = frames
        return padded, np.array(list(map(len, features)))
