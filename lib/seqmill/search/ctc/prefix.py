"""CTC prefix beam search. With an n-gram model it runs flashlight's decoders, or else our own."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import ModuleType

import numpy as np

from seqmill.data.text.bpe import END
from seqmill.data.text.ctc_paths import best_path_of
from seqmill.data.text.language_model import LanguageModel, has_flashlight
from seqmill.data.text.units import Characters, Units
from seqmill.errors import UserError
from seqmill.search.ctc import numpy_decoders
from seqmill.search.ctc.decoder import BeamOptions, Decoder, Lexicon, ScoredPath
from seqmill.wording import counted

log = logging.getLogger(__name__)

IMPOSSIBLE = -1000.0


class PrefixSearch(ABC):
    @staticmethod
    def open(language_model: Path, units: Units) -> "PrefixSearch":
        model = LanguageModel(language_model)
        return WordSearch(model, units) if model.unit == "words" else CharacterSearch(model, units)

    def paths(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        """The final beam, best first, from log probabilities [frames, units + 1] with the blank
        last. If every hypothesis was pruned, it holds the greedy path."""
        found = self._search(emissions, options)
        greedy = ScoredPath(emissions.argmax(axis=1), 0.0, float(emissions.max(axis=1).sum()))
        return chain([next(found, greedy)], found)

    @abstractmethod
    def _search(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]: ...

    def length_of(self, path: np.ndarray, words: list[str], blank: int) -> int:
        """What `beta` is a bonus for."""
        return len(words)


class PlainSearch(PrefixSearch):
    """Without a language model. A prefix has the summed probability of all its paths."""

    def _search(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        blank, prefixes = emissions.shape[1] - 1, [tuple[int, ...]()]
        # The log probabilities of the paths that end in a blank, and in the prefix's last unit.
        closed, open_ = np.zeros(1), np.full(1, -np.inf)
        for frame in emissions:
            units = np.argsort(-frame[:blank])[: options.cutoff_top_n]
            last = np.array([prefix[-1] if prefix else blank for prefix in prefixes])
            totals = np.logaddexp(closed, open_)
            # [prefixes, units]. A repeated unit needs a blank between.
            longer = (
                np.where(last[:, None] == units, closed[:, None], totals[:, None]) + frame[units]
            )
            closed, open_ = totals + frame[blank], open_ + frame[last]
            places = {prefix: place for place, prefix in enumerate(prefixes)}
            for place, prefix in enumerate(prefixes):  # An extension may be in the beam already.
                if prefix and (parent := places.get(prefix[:-1])) is not None:
                    same = units == prefix[-1]
                    open_[place] = np.logaddexp.reduce([open_[place], *longer[parent, same]])
                    longer[parent, same] = -np.inf
            closed, open_ = (
                np.append(closed, np.full(longer.size, -np.inf)),
                np.append(open_, longer),
            )
            totals, count = np.logaddexp(closed, open_), len(prefixes)
            kept = [n for n in np.argsort(-totals)[: options.beam].tolist() if totals[n] > -np.inf]
            if not kept:  # The emissions are not numbers.
                return
            prefixes = [
                prefixes[n]
                if n < count
                else (*prefixes[(n - count) // len(units)], int(units[(n - count) % len(units)]))
                for n in kept
            ]
            closed, open_ = closed[kept], open_[kept]
        for prefix, total in zip(prefixes, np.logaddexp(closed, open_).tolist(), strict=True):
            path = best_path_of(prefix, emissions)
            assert path is not None
            yield ScoredPath(path, 0.0, total)


class WordSearch(PrefixSearch):
    """Spells only the language model's words."""

    def __init__(self, model: LanguageModel, units: Units) -> None:
        vocabulary = model.vocabulary()
        spellings = {word: ids for word in vocabulary if (ids := units.spelling(word))}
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

    def _search(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        closing = np.full(emissions.shape[1], IMPOSSIBLE)  # One more frame ends the last word.
        closing[self._word_end] = 0
        for found in _decode(self._decoder, np.vstack([emissions, closing]), options):
            yield found._replace(path=found.path[:-1])


class CharacterSearch(PrefixSearch):
    """Spells anything. `beta` is a bonus for each frame that is no blank."""

    def __init__(self, model: LanguageModel, units: Units) -> None:
        assert isinstance(units, Characters)
        self._is_no_blank = np.arange(len(units) + 1) < len(units)
        # A pretrained model may write in another case than the language model's text.
        names, known = list(units.names), set(model.vocabulary())
        for token in sorted(known):
            if (ids := units.spelling(token)) and len(ids) == 1 and names[ids[0]] not in known:
                names[ids[0]] = token
        self._decoder: Decoder = _decoders().CharacterDecoder(model, Characters(names))

    def _search(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        return _decode(self._decoder, emissions + options.beta * self._is_no_blank, options)

    def length_of(self, path: np.ndarray, words: list[str], blank: int) -> int:
        return int(np.count_nonzero(path != blank))


def _decoders() -> ModuleType:
    if not has_flashlight():
        return numpy_decoders
    from seqmill.search.ctc import flashlight_decoders

    return flashlight_decoders


def _decode(decoder: Decoder, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
    return decoder.decode(np.ascontiguousarray(emissions, np.float32), options)
