"""CTC beam search with an n-gram model, by flashlight's decoders or, without them, by our own."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import ModuleType

import numpy as np

from seqmill.data.text.bpe import END
from seqmill.data.text.language_model import LanguageModel, has_flashlight
from seqmill.data.text.units import Characters, Units
from seqmill.errors import UserError
from seqmill.search.ctc import numpy_decoders
from seqmill.search.ctc.decoder import BeamOptions, Decoder, Lexicon, ScoredPath
from seqmill.wording import counted

log = logging.getLogger(__name__)

IMPOSSIBLE = -1000.0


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
        vocabulary = model.vocabulary()
        spelled = ((word, units.encode(word).tolist()) for word in vocabulary)
        spellings = {word: ids for word, ids in spelled if units.decode(ids) == word}
        if not spellings:
            raise UserError("the model can spell no word of the language model. Check `text`.")
        if left_out := len(vocabulary) - len(spellings):
            words = counted(left_out, "word")
            log.info(f"left out {words} of the language model, with characters unseen in training")

        blank = len(units)
        if isinstance(units, Characters):
            self._word_end = between_words = units.space
            endings = [[units.space]]
        else:
            # Nothing stands between words of subwords, so the decoder gets a unit that never
            # occurs. A subword may end its word at once. Closed by a blank, it may last longer.
            self._word_end, between_words = blank, END
            endings = [[], [blank]]
        lexicon = Lexicon(
            list(spellings),
            [(word, ids + end) for word, ids in enumerate(spellings.values()) for end in endings],
            between_words,
            blank,
            # With no space, a word may close at any blank after it. A sum would count its path as
            # many times, so among subwords a hypothesis has the score of its best path.
            sum_paths=isinstance(units, Characters),
        )
        self._decoder: Decoder = _decoders().WordDecoder(model, lexicon)

    def paths(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        closing = np.full(emissions.shape[1], IMPOSSIBLE)  # One more frame ends the last word.
        closing[self._word_end] = 0
        for found in _decode(self._decoder, np.vstack([emissions, closing]), options):
            yield found._replace(path=found.path[:-1])


class CharacterSearch(BeamSearch):
    """Spells anything. `beta` is a bonus for each frame that is no blank."""

    def __init__(self, model: LanguageModel, units: Units) -> None:
        assert isinstance(units, Characters)
        self._is_no_blank = np.arange(len(units) + 1) < len(units)
        self._decoder: Decoder = _decoders().CharacterDecoder(model, units)

    def paths(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        return _decode(self._decoder, emissions + options.beta * self._is_no_blank, options)


def _decoders() -> ModuleType:
    if not has_flashlight():
        return numpy_decoders
    from seqmill.search.ctc import flashlight_decoders

    return flashlight_decoders


def _decode(decoder: Decoder, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
    emissions = np.ascontiguousarray(emissions, np.float32)
    found = decoder.decode(emissions, options)
    if best := next(found, None):
        return chain([best], found)
    # Every hypothesis was pruned.
    return iter([ScoredPath(emissions.argmax(axis=1), 0.0, float(emissions.max(axis=1).sum()))])
