"""An ARPA model in NumPy arrays, which scores many words at once. It gives KenLM's scores, and
serves where KenLM is not installed."""

from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from seqmill.data.text.arpa import END, START, UNKNOWN, Ngram, read_arpa
from seqmill.errors import UserError

NO_CONTEXT = 0
"""The state that stands for the empty n-gram."""

# The log10 probability that KenLM gives to unknown words if the model has none for them.
MISSING_UNKNOWN = -100.0


class NgramModel:
    """A back-off automaton. Every n-gram is a state, and a history is in the state of the longest
    n-gram that it ends with. An n-gram takes 20 bytes."""

    def __init__(self, path: Path) -> None:
        _, sections = read_arpa(path)
        unigrams = {word: (score, word, backoff) for score, word, backoff in next(sections)}
        unknown = unigrams.pop(UNKNOWN.upper(), (MISSING_UNKNOWN, UNKNOWN, 0.0))
        unigrams.setdefault(UNKNOWN, unknown)
        if missing := {START, END} - unigrams.keys():
            raise UserError(f"the language model has no 1-gram `{min(missing)}`. Add one.")
        self._vocabulary_size = len(unigrams)
        self._word_ids = {word: index for index, word in enumerate(unigrams)}
        self._word_ids[UNKNOWN.upper()] = self._word_ids[UNKNOWN]

        # These are indexed by state. An n-gram's key is made of the state of its context and its
        # last word. States are numbered in the order of their keys, for binary search.
        self._keys = np.array([-1], np.int64)
        self._scores = np.zeros(1, np.float32)
        self._backoffs = np.zeros(1, np.float32)
        self._backoff_states = np.array([NO_CONTEXT], np.int32)
        self._add_order(1, unigrams.values())
        for length, ngrams in enumerate(sections, 2):
            self._add_order(length, ngrams)
        self.start_state = int(self.score(np.array([NO_CONTEXT]), self.word_ids([START]))[1][0])

    def start(self, *, is_sentence: bool) -> int:
        return self.start_state if is_sentence else NO_CONTEXT

    def score_words(
        self, states: Sequence[int], words: Sequence[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.score(np.array(states), self.word_ids(words))

    def word_ids(self, words: Sequence[str]) -> np.ndarray:
        unknown = self._word_ids[UNKNOWN]
        return np.array([self._word_ids.get(word, unknown) for word in words], np.int64)

    def score(self, states: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log10 P(word | state) for each pair, and the state after the word."""
        scores, next_states = np.zeros(len(words)), np.zeros(len(words), np.int64)
        pending = np.arange(len(words))
        while len(pending):  # This ends, as every word has a 1-gram.
            ngrams, is_listed = self._find(states, words[pending])
            scores[pending] += np.where(is_listed, self._scores[ngrams], self._backoffs[states])
            next_states[pending] = ngrams
            pending, states = pending[~is_listed], self._backoff_states[states[~is_listed]]
        return scores, next_states

    def _key(self, states: np.ndarray, words: np.ndarray) -> np.ndarray:
        return states.astype(np.int64) * self._vocabulary_size + words

    def _find(self, states: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The n-grams that extend the states by the words, and whether the model has each."""
        keys = self._key(states, words)
        ngrams = self._keys.searchsorted(keys, side="right") - 1
        return ngrams, self._keys[ngrams] == keys

    def _add_order(self, length: int, ngrams: Iterable[Ngram]) -> None:
        ids, scores, backoffs = array("i"), array("f"), array("f")
        for score, text, backoff in ngrams:
            try:
                ids.extend([self._word_ids[word] for word in text.split(" ")])
            except KeyError as error:
                raise UserError(
                    f"the language model has the {length}-gram `{text}`, but no 1-gram "
                    f"`{error.args[0]}`. Build it again."
                ) from None
            scores.append(score)
            backoffs.append(backoff)
        words = np.asarray(ids).reshape(-1, length)

        contexts = np.full(len(words), NO_CONTEXT)
        for position in range(length - 1):
            contexts, is_listed = self._find(contexts, words[:, position])
            if not is_listed.all():
                names = list(self._word_ids)
                text = " ".join(names[word] for word in words[is_listed.argmin()])
                raise UserError(
                    f"the language model has the {length}-gram `{text}`, but no {length - 1}-gram "
                    "of its first words. Build it again."
                )
        backoff_states = np.full(len(words), NO_CONTEXT)
        if length > 1:
            backoff_states = self.score(self._backoff_states[contexts], words[:, -1])[1]

        keys = self._key(contexts, words[:, -1])
        order = keys.argsort(kind="stable")
        self._keys = np.append(self._keys, keys[order])
        self._scores = np.append(self._scores, np.asarray(scores)[order])
        self._backoffs = np.append(self._backoffs, np.asarray(backoffs)[order])
        self._backoff_states = np.append(self._backoff_states, backoff_states[order].astype("i4"))
