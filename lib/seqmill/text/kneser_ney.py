"""N-gram models by interpolated, modified Kneser-Ney smoothing (Chen and Goodman, 1998)."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise, repeat
from pathlib import Path

import numpy as np

from seqmill.errors import UserError
from seqmill.text.arpa import END, START, UNKNOWN, Ngram, write_arpa

# Counting takes about 100 bytes of memory a token.
MAX_TOKENS = 200_000_000
# For text too small or too even to estimate them from, as in KenLM's `--discount_fallback`.
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)

_START_ID = 1


@dataclass
class _Level:
    """The different n-grams of one length. All arrays are [n-grams]."""

    word: np.ndarray
    prefix: np.ndarray
    """The n-gram without its last word, as an index into the level below."""
    suffix: np.ndarray
    """Likewise without its first word."""
    count: np.ndarray


def estimate_arpa(sentences: Iterable[Sequence[str]], order: int, path: Path) -> list[int]:
    """Write the model of these sentences, and return its number of n-grams of each length.

    Tokens may be words or characters, but hold no white space. Nothing is pruned.
    """
    tokens, vocabulary = _numbered(sentences)
    levels = _count(tokens, len(vocabulary), order)
    _count_contexts(levels)
    sizes = [len(level.word) for level in levels]
    write_arpa(sizes, _ngrams(levels, vocabulary), path)
    return sizes


def _numbered(sentences: Iterable[Sequence[str]]) -> tuple[np.ndarray, list[str]]:
    ids = defaultdict(count(3).__next__, {UNKNOWN: 0, START: _START_ID, END: 2})
    tokens = array("i")
    for sentence in sentences:
        words = [word for word in sentence if word != START and word != END]
        tokens.extend(map(ids.__getitem__, (START, *words, END)))
        if len(tokens) > MAX_TOKENS:
            raise UserError(
                f"the text for the language model is over the limit of {MAX_TOKENS:,} tokens. "
                "Build the model with KenLM's lmplz, and name it as `language_model.file`."
            )
    if not tokens:
        raise UserError("there is no text to learn a language model from")
    return np.frombuffer(tokens, np.intc), list(ids)


def _count(tokens: np.ndarray, size: int, order: int) -> list[_Level]:
    empty = np.zeros(size, np.int64)
    levels = [_Level(np.arange(size), empty, empty, np.bincount(tokens, minlength=size))]
    levels[0].count[_START_ID] = 0  # It is never predicted.
    ending_at = tokens.astype(np.int64)  # The n-gram that ends at each token, or -1.
    while len(levels) < order:
        places = 1 + np.flatnonzero((ending_at[:-1] >= 0) & (tokens[1:] != _START_ID))
        if not len(places):  # No sentence is this long.
            break
        keys = np.unique_all(ending_at[places - 1] * size + tokens[places])
        suffix = ending_at[places[keys.indices]]
        levels.append(_Level(keys.values % size, keys.values // size, suffix, keys.counts))
        ending_at = np.full(len(tokens), -1)
        ending_at[places] = keys.inverse_indices
    return levels


def _count_contexts(levels: list[_Level]) -> None:
    """Below the top, an n-gram counts the different words before it, unless none can be there."""
    for level, above in pairwise(levels):
        contexts = np.bincount(above.suffix, minlength=len(level.word))
        level.count = np.where(contexts > 0, contexts, level.count)


def _discounts(counts: np.ndarray) -> np.ndarray:
    """What each count gives up to shorter n-grams: one amount for 1, one for 2, one for more."""
    seen = np.bincount(np.minimum(counts, 5), minlength=5)[1:5]  # How many have 1, 2, 3 and 4.
    amounts = np.array(FALLBACK_DISCOUNTS)
    if seen.all():
        times = np.arange(1, 4)
        estimated = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
        amounts = estimated if (estimated > 0).all() else amounts
    return np.append(0, amounts)[np.minimum(counts, 3)]


def _interpolate(level: _Level, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its probabilities, and the back-off weights of the level with the probabilities `below`."""
    discounts = _discounts(level.count)
    totals = np.bincount(level.prefix, level.count, len(below))
    freed = np.bincount(level.prefix, discounts, len(below))
    weights = np.divide(freed, totals, out=np.ones(len(below)), where=totals > 0)
    own = (level.count - discounts) / totals[level.prefix]
    return own + weights[level.prefix] * below[level.suffix], weights


def _ngrams(levels: list[_Level], vocabulary: list[str]) -> Iterator[Iterator[Ngram]]:
    probabilities, _ = _interpolate(levels[0], np.array([1 / (len(vocabulary) - 1)]))
    probabilities[_START_ID] = 1e-99
    names = vocabulary
    for level in levels[1:]:
        longer, weights = _interpolate(level, probabilities)
        yield zip(np.log10(probabilities).tolist(), names, np.log10(weights).tolist(), strict=True)
        parts = zip(level.prefix.tolist(), level.word.tolist(), strict=True)
        probabilities, names = (
            longer,
            [f"{names[start]} {vocabulary[word]}" for start, word in parts],
        )
    yield zip(np.log10(probabilities).tolist(), names, repeat(0.0))
