"""What the models and searches of speech share: features in, and timed words out."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from seqmill.audio.augmentation import Augmenter
from seqmill.audio.front_end import FrontEnd
from seqmill.audio.spec_augment import spec_augment
from seqmill.corpora.speech.utterance import Utterance
from seqmill.families.family import Assets
from seqmill.families.search import Output, Search
from seqmill.families.speech import SpeechSettings
from seqmill.scoring.nist import TimedWord, ctm_lines
from seqmill.training.dataset import Example

TUNED_FILE = "tuned.json"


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


@dataclass
class Transcript(Output):
    words: list[TimedWord]

    @classmethod
    def of(cls, words: list[TimedWord]) -> Self:
        return cls(" ".join(word.text for word in words), words)


class SpeechSearch(Search):
    def files(self, number: int, item: Utterance, output: Transcript) -> dict[str, str]:
        return {**super().files(number, item, output), "ctm": ctm_lines(item, output.words)}


def spread_over(count: int, most: int) -> range:
    """At most `most` indices below `count`, evenly spaced."""
    return range(0, count, -(-count // most))
