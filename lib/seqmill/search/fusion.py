"""Shallow fusion: a weighted sum of step scorers, and a word n-gram model as one of them."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqmill.data.text import arpa
from seqmill.data.text.language_model import LanguageModel
from seqmill.data.text.ngram_model import MISSING_UNKNOWN
from seqmill.data.text.normalization import Normalization
from seqmill.models.hardware.devices import to_device
from seqmill.models.scorers import CombinedSteps, Rows, StepScorer

NATS_PER_UNKNOWN_CHARACTER = 2.0
"""An unknown word also pays for its length. Known text costs about half as much, so running words
together into an unknown one never pays."""
MOST_PREFIXES_CACHED = 2**16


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
    context: Any
    """The n-gram model's state after the finished words."""
    written: bytes = b""
    """As much of the next word as has been written. A token may end within a character."""
    prefix: bytes = b""
    """The same, normalised token by token, for the look-ahead."""


class WordModel:
    """An n-gram model of words, for a search that writes them in pieces.

    An unfinished word gets a unigram look-ahead: the best score of the words that start with it.
    When it ends, the n-gram's score takes that one's place. All scores are natural logarithms.
    """

    def __init__(self, folder: Path, pieces: Sequence[str], end: int, text: Normalization) -> None:
        """`pieces` is the text of each token, with a leading space if it starts a word. Bytes that
        form no character are written as by Python's `surrogateescape`."""
        model = LanguageModel(folder)
        words = sorted(model.vocabulary())
        self._ngrams, self._end, self._text = model.word_scorer(words), end, text
        self._known, self._words = set(words), [word.encode() for word in words]
        scores, _ = self._score(
            [self._ngrams.start(is_sentence=False)] * (len(words) + 1), [*words, arpa.UNKNOWN]
        )
        self._unigrams, self._unknown = scores[:-1], scores[-1]

        self._starts = np.array([piece[:1].isspace() for piece in pieces])
        self._written = [piece.encode(errors="surrogateescape") for piece in pieces]
        # The digit stands for the start of the word, without which `'s` would lose its apostrophe.
        normalised = ("".join(text.apply("0" + piece)[1:].split()) for piece in pieces)
        self._prefixes = [each.encode(errors="surrogateescape") for each in normalised]
        self._inner_tokens = defaultdict[bytes, list[int]](list)
        self._own_scores = np.zeros(len(pieces), np.float32)
        for token, prefix in enumerate(self._prefixes):
            if self._starts[token]:
                self._own_scores[token] = self._look_ahead(prefix)
            else:
                self._own_scores[token] = -_cost_of_spelling(prefix)
                self._inner_tokens[prefix].append(token)
        self._continuations = lru_cache(MOST_PREFIXES_CACHED)(self._find_continuations)

    @property
    def start(self) -> History:
        return History(self._ngrams.start(is_sentence=True))

    def advance(self, histories: Sequence[History], tokens: Sequence[int]) -> list[History]:
        _, contexts = self._finish(histories)
        before = (
            History(context) if self._starts[token] else history
            for history, token, context in zip(histories, tokens, contexts, strict=True)
        )
        return [
            History(context, written + self._written[token], prefix + self._prefixes[token])
            for (context, written, prefix), token in zip(before, tokens, strict=True)
        ]

    def next_scores(self, histories: Sequence[History]) -> np.ndarray:
        """[histories, tokens]"""
        finished, contexts = self._finish(histories)
        prefixes = [history.prefix for history in histories]
        charged = np.array(list(map(self._look_ahead, prefixes)))
        # Most tokens start another word, or make this one unknown.
        unknown = self._unknown - np.array(list(map(_cost_of_spelling, prefixes)))
        by_history = (np.stack([finished, unknown]) - charged).astype(np.float32)[..., None]
        scores = np.where(self._starts, by_history[0], by_history[1])
        scores += self._own_scores
        for row, prefix, paid in zip(scores, prefixes, charged, strict=True):
            tokens, look_aheads = self._continuations(prefix)
            row[tokens] = look_aheads - paid
        ending, _ = self._score(contexts, [arpa.END] * len(contexts))
        scores[:, self._end] = finished + ending - charged
        return scores

    def total(self, tokens: Sequence[int]) -> float:
        """The score of these tokens and the end, which is the sum of their `next_scores`."""
        written = b"".join(self._written[token] for token in tokens)
        score, context = self._finish([self.start._replace(written=written)])
        return float(score[0] + self._score(context, [arpa.END])[0][0])

    def _finish(self, histories: Sequence[History]) -> tuple[np.ndarray, list[Any]]:
        """The score of what each history has written if it ends here, and the context after it.
        Normalisation may make several words of it, or none."""
        texts = [
            self._text.apply(each.written.decode(errors="replace")).split() for each in histories
        ]
        totals, contexts = np.zeros(len(texts)), [each.context for each in histories]
        for position in range(max(map(len, texts))):
            rows = [row for row, words in enumerate(texts) if position < len(words)]
            words = [texts[row][position] for row in rows]
            listed = [word if word in self._known else arpa.UNKNOWN for word in words]
            scores, after = self._score([contexts[row] for row in rows], listed)
            for row, word, score, context in zip(rows, words, scores, after, strict=True):
                cost = 0 if word in self._known else _cost_of_spelling(word.encode())
                totals[row], contexts[row] = totals[row] + score - cost, context
        return totals, contexts

    def _score(self, contexts: Sequence[Any], words: Sequence[str]) -> tuple[np.ndarray, Any]:
        scores, after = self._ngrams.score_words(contexts, words)
        # A look-ahead of -inf could not be taken back.
        return np.maximum(scores, MISSING_UNKNOWN) * math.log(10), after

    def _words_with(self, prefix: bytes) -> slice:
        """No text in UTF-8 holds the byte FF."""
        return slice(bisect_left(self._words, prefix), bisect_left(self._words, prefix + b"\xff"))

    def _look_ahead(self, prefix: bytes) -> float:
        if not prefix:
            return 0.0
        unigrams = self._unigrams[self._words_with(prefix)]
        return unigrams.max() if len(unigrams) else self._unknown - _cost_of_spelling(prefix)

    def _find_continuations(self, prefix: bytes) -> tuple[list[int], np.ndarray]:
        """The tokens after which a known word is still possible, and the look-ahead then."""
        rests = (word[len(prefix) :] for word in self._words[self._words_with(prefix)])
        texts = {rest[:length] for rest in rests for length in range(len(rest) + 1)}
        tokens = [token for text in texts for token in self._inner_tokens.get(text, ())]
        return tokens, np.array([self._look_ahead(prefix + self._prefixes[t]) for t in tokens])


def _cost_of_spelling(text: bytes) -> float:
    """Of the bytes of a character in UTF-8, all but the first lie between 80 and BF."""
    return NATS_PER_UNKNOWN_CHARACTER * sum(not 0x80 <= byte <= 0xBF for byte in text)


class WordSteps(StepScorer):
    """It works on the host, so on a GPU each step is a host sync."""

    def __init__(self, model: WordModel) -> None:
        self._model, self._histories = model, list[History]()

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        if self._histories:
            origins, newest = torch.stack([parents, tokens]).flatten(1).tolist()
            self._histories = self._model.advance([self._histories[row] for row in origins], newest)
        else:  # The first token only marks the start.
            self._histories = [self._model.start] * tokens.numel()
        scores = torch.from_numpy(self._model.next_scores(self._histories))
        return to_device(scores.view(*tokens.shape, -1), tokens.device)
