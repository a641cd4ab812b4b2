"""The base class of the searches that write a recogniser's units one by one."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.text.bpe import END
from seqmill.data.text.ctc_paths import best_path_of
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.units import FIRST_UNIT, SPACE
from seqmill.errors import UserError
from seqmill.models.ensemble import members_of
from seqmill.scoring.nist import TimedWord
from seqmill.search.ctc.words import words_of
from seqmill.search.fusion import WordModel
from seqmill.search.speech import SpeechSearch, best_different
from seqmill.search.tuning import Grid, Trial, dev_error, grid_of, scaled, shifted, weights_for
from seqmill.tasks.outputs import NbestEntry, Transcript


class Labelled(NamedTuple):
    labels: list[int]
    total: float
    """With the language model's score and the word bonus."""
    score: float
    """What it is ranked by."""


class LabelSearch(SpeechSearch):
    """Words get their times from the CTC head, if the model has one."""

    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        self.decode = decode = settings.decode
        super().__init__(model, decode.batch_tokens)
        first = members_of(model)[0]
        self.units, self.nbest = first.units, decode.nbest
        self.has_times = "ctc" in first.heads and decode.is_recognition
        self.weights = weights_for(decode, assets, "alpha", "beta")
        pieces = [""] * FIRST_UNIT + [name.replace(SPACE, " ") for name in self.units.names]
        has_letters = np.array([bool(piece.strip()) for piece in pieces])
        has_space = np.array([piece.startswith(" ") for piece in pieces])
        # A word counts at its first letter, or a run of spaces would collect the bonus.
        self.is_in_word = has_letters.astype(int)
        self._starts_word = np.stack([has_letters, has_letters & has_space])
        if folder := assets.get("language-model"):
            self.word_model = WordModel(folder, pieces, END, Normalization())

    @property
    def fusion(self) -> tuple[float, np.ndarray]:
        """The weight of the word model's natural logarithms, and each token's bonus as [2, tokens].
        The row is `is_in_word` of the token before."""
        return self.weights["alpha"] / math.log(10), self.weights["beta"] * self._starts_word

    @abstractmethod
    def start(
        self, examples: Sequence[Example], memory: dict
    ) -> Callable[[], list[list[Labelled]]]:
        """As `Search.scored`. It finds each example's hypotheses, best first."""

    def start_tuning(self, tuning: Any) -> Grid:
        grid = grid_of(tuning, _errors_of_words_then_characters, alpha=scaled, beta=shifted)
        grid.candidates.append({"alpha": 0.0, "beta": 0.0})
        return grid

    def transcribe(self, examples: Sequence[Example]) -> Callable[[], list[Transcript]]:
        if self.needs_word_times and not self.has_times:
            raise UserError("words get their times from CTC, and `model.decoders` has no `ctc`")
        memory: dict = {}
        find = self.start(examples, memory)
        emissions = (
            self.model.frame_scores(examples, memory=memory)
            if self.has_times
            else [None] * len(examples)
        )
        return lambda: list(map(self._transcript, find(), emissions))

    def _transcript(self, found: list[Labelled], emissions: np.ndarray | None) -> Transcript:
        if not found:
            raise UserError("the model's probabilities are not finite, so its training diverged")
        labels = found[0].labels
        if emissions is not None and (path := best_path_of(labels, emissions)) is not None:
            words = words_of(path, emissions, self.units)
        else:  # The attention decoder and the transducer may write more than CTC has frames for.
            words = [TimedWord(word, 0, 1, None) for word in self.units.decode(labels).split()]
        transcript = Transcript.of(words)
        if self.nbest:
            transcript.nbest_entries = best_different(map(self._entry, found), self.nbest)
        return transcript

    def _entry(self, found: Labelled) -> NbestEntry:
        tokens = [FIRST_UNIT + label for label in found.labels]
        features = {
            "acoustic": found.total,
            "language_model": 0.0,
            "length": self._starts_word[self.is_in_word[[END, *tokens][:-1]], tokens].sum(),
        }
        if self.weights:
            features["language_model"] = self.word_model.total(tokens) / math.log(10)
            features["acoustic"] -= self.weights["alpha"] * features["language_model"]
            features["acoustic"] -= self.weights["beta"] * features["length"]
        return NbestEntry(self.units.decode(found.labels), features, found.score)

    def files(self, number: int, item: Any, output: Any) -> dict[str, str]:
        files = super().files(number, item, output)
        return {
            name: text
            for name, text in files.items()
            if self.has_times or name not in ("ctm", "jsonl")
        }


def _errors_of_words_then_characters(trial: Trial) -> tuple[float, float]:
    return dev_error(trial), trial["cer"] if "cer" in trial else -trial["chrf"]
