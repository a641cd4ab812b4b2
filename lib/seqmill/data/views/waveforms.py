"""What Whisper and the CTC models share: stored waveforms, and a search that cuts long ones."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from seqmill.data.audio.pauses import FRAMES_PER_S, LONGEST_PIECE_S, Cutting, levels_of
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.pretrained.tokens import warn_once
from seqmill.errors import UserError
from seqmill.families.speech.search import SpeechSearch, Transcript
from seqmill.files.audio import read_samples
from seqmill.files.matrices import is_matrix
from seqmill.scoring.nist import TimedWord
from seqmill.tasks.alterations import Alteration, alteration_files

FULL_SCALE = 2**15


def encode_waveform(utterance: Utterance, rate: int) -> Example:
    """`samples` is 16-bit, as most recordings are. `frames` is [frames of 10 ms, 0]: a length."""
    with utterance.named_in_errors():
        if is_matrix(content := utterance.read()):
            raise UserError("it has features and no waveform, which a pretrained model needs.")
        samples = read_samples(content, rate)
    samples = np.clip(np.round(samples * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
    frames = max(1, -(-len(samples) * FRAMES_PER_S // rate))
    return {"samples": samples, "frames": np.empty((frames, 0), np.int8)}


def waveform_of(example: Example) -> np.ndarray:
    return example["samples"].astype(np.float32) / FULL_SCALE


class Word(NamedTuple):
    text: str
    start_s: float = 0.0
    end_s: float = 0.0
    confidence: float | None = None
    parts: tuple[tuple[str, float, float], ...] = ()
    """As those of a `TimedWord`."""


class Recognized(NamedTuple):
    words: list[Word]
    is_cut: bool = False
    """Whether the length limit ended the output."""


@dataclass
class Recognition(Transcript):
    is_cut: bool = False


class WaveformSearch(SpeechSearch):
    def __init__(self, model: Any, batch_tokens: int) -> None:
        super().__init__(model, batch_tokens)
        self.sample_rate: int = model.extractor.sampling_rate
        self._told = set[Alteration]()

    @abstractmethod
    def recognize(self, waveforms: list[np.ndarray]) -> list[Recognized]:
        """The words of each waveform. None is longer than 30 s."""

    def files(self, number: int, item: Utterance, output: Transcript) -> dict[str, str]:
        is_cut = isinstance(output, Recognition) and output.is_cut
        alterations = [Alteration.CUT_OUTPUT] if is_cut else []
        return super().files(number, item, output) | alteration_files(number, alterations)

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Recognition]:
        rate, waveforms = self.sample_rate, list(map(waveform_of, examples))
        pieces = [
            (owner, start_s, waveform[round(start_s * rate) : round(end_s * rate)])
            for owner, waveform in enumerate(waveforms)
            for start_s, end_s in self._spans(waveform)
        ]
        found: list[list[TimedWord]] = [[] for _ in examples]
        recognized = self.recognize([samples for *_, samples in pieces])
        are_cut = [False] * len(examples)
        for (owner, offset_s, _), (words, is_cut) in zip(pieces, recognized, strict=True):
            are_cut[owner] |= is_cut
            length_s = max(1, len(waveforms[owner])) / rate
            for text, *times_s, confidence, parts in words:
                start, end = (min(1.0, (offset_s + time_s) / length_s) for time_s in times_s)
                found[owner].append(TimedWord(text, start, end, confidence, parts))
        warn_once([Alteration.CUT_OUTPUT] * any(are_cut), self._told)
        return [
            replace(Recognition.of(words), is_cut=is_cut)
            for words, is_cut in zip(found, are_cut, strict=True)
        ]

    def _spans(self, waveform: np.ndarray) -> list[tuple[float, float]]:
        if (length_s := len(waveform) / self.sample_rate) <= LONGEST_PIECE_S:
            return [(0.0, length_s)]
        cutting = Cutting(join=self.prefers_long_pieces)
        return cutting.pieces(levels_of(waveform, self.sample_rate))
