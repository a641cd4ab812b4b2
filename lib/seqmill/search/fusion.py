"""Shallow fusion: a weighted sum of step scorers, and a word n-gram model as one of them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqmill.data.text import arpa
from seqmill.data.text.language_model import LanguageModel
from seqmill.data.text.ngram_model import NO_CONTEXT
from seqmill.data.text.normalization import Normalization
from seqmill.models.hardware.devices import to_device
from seqmill.models.scorers import CombinedSteps, Rows, StepScorer

NATS_PER_UNKNOWN_CHARACTER = 2.0
"""An unknown word also pays for its length. Known text costs about half as much, so running words
together into an unknown one never pays."""
MOST_VECTORS_REMEMBERED = 1024


class WeightedSum(CombinedSteps):
    def __init__(self, *terms: tuple[float, StepScorer]) -> None:
        super().__init__([scorer for _, scorer in terms])
        self._weights = [weight for weight, _ in terms]

    def combine(self, scores: list[Tensor]) -> Tensor:
        total = scores[0] * self._weights[0]
        for weight, more in zip(self._weights[1:], scores[1:], strict=True):
            total.add_(more, alpha=weight)
        return total


class History(NamedTuple):
    context: int
    """The n-gram model's state after the finished words."""
    word: str
    """As much of the next word as has been spelled."""


class WordModel:
    """An n-gram model of words, for a search that writes them in pieces.

    An unfinished word is charged the best unigram score of the words that start with it. When it
    ends, the n-gram's score takes that one's place. All scores are natural logarithms.
    """

    def __init__(self, folder: Path, pieces: Sequence[str], end: int, text: Normalization) -> None:
        """`pieces` is the text of each token, with a leading space if it starts a word."""
        self._ngrams, self._end = (model := LanguageModel(folder)).load_arpa(), end
        self._starts = np.array([piece.startswith(" ") for piece in pieces])
        self._texts = ["".join(text.apply(piece).split()) for piece in pieces]
        self._lengths = np.array(list(map(len, self._texts)))
        self.start = History(self._ngrams.start_state, "")

        words = model.vocabulary()
        self._known, self._best = set(words), {"": 0.0}
        unigrams, _ = self._score([NO_CONTEXT] * (len(words) + 1), [*words, arpa.UNKNOWN])
        self._unknown = unigrams[-1]
        for score, word in sorted(zip(unigrams.tolist(), words, strict=False)):
            self._best.update((word[:length], score) for length in range(1, len(word) + 1))
        self._after = lru_cache(MOST_VECTORS_REMEMBERED)(self._look_ahead)

    def advance(self, histories: Sequence[History], tokens: Sequence[int]) -> list[History]:
        _, contexts = self._finish(histories)
        return [
            History(context, self._texts[token])
            if self._starts[token]
            else History(history.context, history.word + self._texts[token])
            for history, token, context in zip(histories, tokens, contexts.tolist(), strict=True)
        ]

    def next_scores(self, histories: Sequence[History]) -> np.ndarray:
        """[histories, tokens]"""
        finished, contexts = self._finish(histories)
        going_on = np.stack([self._after(history.word) for history in histories])
        scores = np.where(self._starts, finished[:, None] + self._after(""), going_on)
        scores[:, self._end] = finished + self._score(contexts, [arpa.END] * len(contexts))[0]
        return scores - np.array([self._charge(history.word) for history in histories])[:, None]

    def total(self, tokens: Sequence[int]) -> float:
        """The score of these tokens and the end."""
        histories = [self.start]
        for token in tokens:
            histories += self.advance(histories[-1:], [token])
        return float(self.next_scores(histories)[range(len(histories)), [*tokens, self._end]].sum())

    def _finish(self, histories: Sequence[History]) -> tuple[np.ndarray, np.ndarray]:
        """The score of each history's word if it ends here, and the context after it."""
        contexts, words = zip(*histories, strict=True)
        scores, after = self._score(contexts, words)
        scores -= NATS_PER_UNKNOWN_CHARACTER * np.array(
            [len(w) * (w not in self._known) for w in words]
        )
        has_word = np.array(list(map(bool, words)))
        return scores * has_word, np.where(has_word, after, contexts)

    def _score(self, contexts: Any, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        scores, after = self._ngrams.score(np.array(contexts), self._ngrams.word_ids(words))
        return scores * math.log(10), after

    def _charge(self, word: str) -> float:
        return self._best.get(word, self._unknown - NATS_PER_UNKNOWN_CHARACTER * len(word))

    def _look_ahead(self, word: str) -> np.ndarray:
        """[tokens]: the charge for the unfinished word with each token's text added."""
        if word not in self._best:
            return self._charge(word) - NATS_PER_UNKNOWN_CHARACTER * self._lengths
        return np.array([self._charge(word + text) for text in self._texts])


class WordSteps(StepScorer):
    """It works on the host, so on a GPU each step is a host sync."""

    def __init__(self, model: WordModel) -> None:
        self._model, self._histories = model, list[History]()

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        if self._histories:
            before = [self._histories[parent] for parent in parents.flatten().tolist()]
            self._histories = self._model.advance(before, tokens.flatten().tolist())
        else:  # The first token only marks the start.
            self._histories = [self._model.start] * tokens.numel()
        scores = torch.from_numpy(self._model.next_scores(self._histories)).float()
        return to_device(scores.view(*tokens.shape, -1), tokens.device)
