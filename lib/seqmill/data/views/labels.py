"""Encodes utterances as examples for CTC: features and labels."""

from collections.abc import Iterable, Iterator

import numpy as np

from seqmill.data.audio.front_end import FrontEnd
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.text.units import Units
from seqmill.families.family import Assets
from seqmill.models.settings.deepspeech2 import DeepSpeech2Settings


def encode_utterances(
    utterances: Iterable[Utterance], settings: DeepSpeech2Settings, assets: Assets
) -> Iterator[Example]:
    front_end, units = (
        FrontEnd(settings.features, assets["statistics"]),
        Units.open(assets["units"]),
    )
    # Decided by the asset and not by `augment`, so that experiments with different augmentations
    # share one encoding.
    keep_waveform = "sounds" in assets
    for utterance in utterances:
        labels = units.encode(settings.text.apply(utterance.text or ""))
        # CTC needs a blank between two equal labels.
        blanks = np.count_nonzero(labels[1:] == labels[:-1])
        yield {
            **front_end.encode(utterance, keep_waveform=keep_waveform),
            "labels": labels,
            "frames_needed": np.array([len(labels) + blanks], np.int32),
        }
