"""The features that a speech model trains on: augmented anew in each epoch."""

import numpy as np

from seqmill.data.audio.augmentation import Augmenter
from seqmill.data.audio.front_end import FrontEnd
from seqmill.data.audio.spec_augment import spec_augment
from seqmill.data.dataset import Example
from seqmill.families.family import Assets
from seqmill.families.speech.settings import SpeechSettings


class AugmentingFrontEnd(FrontEnd):
    def __init__(self, settings: SpeechSettings, assets: Assets) -> None:
        super().__init__(settings.features, assets["statistics"])
        self._spec_augment, self._augmenter = settings.spec_augment, None
        if settings.augment:
            rate = settings.features.sample_rate
            self._augmenter = Augmenter(settings.augment, assets["sounds"], rate)

    def augmented(self, example: Example, random: np.random.Generator) -> np.ndarray:
        """The example's features after `augment` and `spec_augment`."""
        features = example["features"]
        if self._augmenter:
            features = self.features_of_samples(self._augmenter(example["samples"], random))
        return spec_augment(features, self._spec_augment, random)
