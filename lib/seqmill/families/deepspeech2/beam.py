"""CTC beam search with an n-gram model, by flashlight."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flashlight.lib.text import decoder as flashlight

from seqmill.errors import UserError
from seqmill.text.arpa import UNKNOWN
from seqmill.text.bpe import END
from seqmill.text.language_model import LanguageModel
from seqmill.text.units import Characters, Units

log = logging.getLogger(__name__)

# Hypotheses this far below the best, in natural logarithms, leave the beam even if it has room.
BEAM_THRESHOLD = 50.0
IMPOSSIBLE = -1000.0


@dataclass(frozen=True)
class BeamOptions:
    beam: int
    cutoff_top_n: int
    alpha: float
    beta: float

    def for_flashlight(self, *, sum_paths: bool = True) -> dict[str, Any]:
        return {
            "beam_size": self.beam,
            "beam_size_token": self.cutoff_top_n,
            "beam_threshold": BEAM_THRESHOLD,
            "lm_weight": self.alpha,
            "sil_score": 0.0,
            "log_add": sum_paths,
            "criterion_type": flashlight.CriterionType.CTC,
        }


class ScoredPath(NamedTuple):
    path: np.ndarray
    """[frames]"""
    language_model: float
    """log10 P(words), before `alpha`."""
    score: float


class BeamSearch(ABC):
    @staticmethod
    def open(language_model: Path, units: Units) -> "BeamSearch":
        model = LanguageModel(language_model)
        return WordSearch(model, units) if model.unit == "words" else CharacterSearch(model, units)

    @abstractmethod
    def paths(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        """The final beam, best first, from log probabilities [frames, units + 1] with the blank
        last. It is never empty."""

    def best_path(self, emissions: np.ndarray, options: BeamOptions) -> np.ndarray:
        return next(self.paths(emissions, options)).path


class WordSearch(BeamSearch):
    """Spells only the language model's words."""

    def __init__(self, model: LanguageModel, units: Units) -> None:
        self._blank = len(units)
        # flashlight lets one unit stand between words. Among subwords it is one that never occurs.
        has_space = isinstance(units, Characters)
        self._between = units.space if isinstance(units, Characters) else END
        self._word_end = self._between if has_space else self._blank
        # With no space, a word may close at any blank after it. A sum would count its path as many
        # times, so among subwords a hypothesis has the score of its best path.
        self._sum_paths = has_space

        vocabulary = model.vocabulary()
        spelled = ((word, units.encode(word).tolist()) for word in vocabulary)
        spellings = {word: ids for word, ids in spelled if units.decode(ids) == word}
        if not spellings:
            raise UserError("the model can spell no word of the language model. Check `text`.")
        if left_out := len(vocabulary) - len(spellings):
            log.info(
                f"{left_out:,} word(s) of the language model have characters unseen in training"
            )

        self._model, self._unknown = model.load([*spellings, UNKNOWN]), len(spellings)
        self._trie = flashlight.Trie(self._blank + 1, self._between)
        no_context = self._model.start(True)
        for index, spelling in enumerate(spellings.values()):
            score = self._model.score(no_context, index)[1]
            # A subword may end its word at once. Closed by a blank, it may last several frames.
            for ending in [[self._word_end]] if has_space else [[], [self._word_end]]:
                self._trie.insert(spelling + ending, index, score)
        self._trie.smear(flashlight.SmearingMode.MAX)  # Half a word is scored by its best end.

    def paths(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        settings = flashlight.LexiconDecoderOptions(
            **options.for_flashlight(sum_paths=self._sum_paths),
            word_score=options.beta,
            unk_score=-math.inf,
        )
        decoder = flashlight.LexiconDecoder(
            settings, self._trie, self._model, self._between, self._blank, self._unknown, [], False
        )
        closing = np.full(self._blank + 1, IMPOSSIBLE)  # One more frame ends the last word.
        closing[self._word_end] = 0
        for found in _decode(decoder, np.vstack([emissions, closing])):
            yield found._replace(path=found.path[:-1])


class CharacterSearch(BeamSearch):
    """Spells anything. `beta` is a bonus for each frame that is no blank."""

    def __init__(self, model: LanguageModel, units: Units) -> None:
        assert isinstance(units, Characters)
        self._space, self._blank = units.space, len(units)
        self._model = model.load(units.names)

    def paths(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        settings = flashlight.LexiconFreeDecoderOptions(**options.for_flashlight())
        decoder = flashlight.LexiconFreeDecoder(settings, self._model, self._space, self._blank, [])
        return _decode(
            decoder, emissions + options.beta * (np.arange(self._blank + 1) < self._blank)
        )


def _decode(decoder: Any, emissions: np.ndarray) -> Iterator[ScoredPath]:
    emissions = np.ascontiguousarray(emissions, np.float32)
    found = decoder.decode(emissions.ctypes.data, *emissions.shape)
    if not found:  # Every hypothesis was pruned.
        yield ScoredPath(emissions.argmax(axis=1), 0.0, float(emissions.max(axis=1).sum()))
    for each in found:  # flashlight adds a frame at each end.
        yield ScoredPath(np.array(each.tokens[1:-1]), each.lmScore, each.score)
