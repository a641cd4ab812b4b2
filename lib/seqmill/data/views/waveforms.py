"""Speech as samples, for a model that computes its own features."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqmill.data.audio.augmentation_settings import SoundsJob
from seqmill.data.audio.settings import FRAMES_PER_S
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.part import Assets, Preparation
from seqmill.data.views.view import View
from seqmill.errors import UserError

FULL_SCALE = 2**15

Augment = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def sounds_preparation(settings: Any, serves: tuple[str, ...]) -> dict[str, Preparation]:
    """The noises and impulse responses that `augment` names."""
    if not settings.augment:
        return {}
    gather, job = "seqmill.data.audio.augmentation:gather_sounds", SoundsJob.of(settings.augment)
    return {"sounds": Preparation("sounds", gather, job, reads=(), serves=serves)}


def open_augmenter(settings: Any, assets: Assets, rate: int) -> Augment | None:
    from seqmill.data.audio.augmentation import Augmenter

    return Augmenter(settings.augment, assets["sounds"], rate) if settings.augment else None


def waveform_of(example: Example) -> np.ndarray:
    samples = example["samples"]
    return samples.astype(np.float32) / FULL_SCALE if samples.dtype == np.int16 else samples


class Waveform(View):
    """`samples` is 16-bit, as most recordings are. `frames` is [frames of 10 ms, 0]: a length."""

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.pretrained.folder import Pretrained

        self.rate: int = Pretrained(assets["pretrained"]).feature_extractor.sampling_rate
        self._augmenter = open_augmenter(settings, assets, self.rate)

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        return sounds_preparation(settings, serves=("train",))

    def encode(self, item: Utterance) -> Example:
        from seqmill.files.audio import read_samples
        from seqmill.files.matrices import is_matrix

        with item.named_in_errors():
            if is_matrix(content := item.read()):
                raise UserError("it has features and no waveform, which a pretrained model needs.")
            samples = read_samples(content, self.rate)
        samples = np.clip(np.round(samples * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1)
        return self.example_of(samples.astype(np.int16))

    def example_of(self, samples: np.ndarray) -> Example:
        frames = max(1, -(-len(samples) * FRAMES_PER_S // self.rate))
        return {"samples": samples, "frames": np.empty((frames, 0), np.int8)}

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        if not self._augmenter:
            return example
        return {**example, **self.example_of(self._augmenter(waveform_of(example), random))}
