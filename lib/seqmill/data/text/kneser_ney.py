"""N-gram models by interpolated, modified Kneser-Ney smoothing (Chen and Goodman, 1998)."""

import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise, repeat, takewhile
from pathlib import Path
from typing import Self

import numpy as np

from seqmill.data.text.arpa import END, START, UNKNOWN, Ngram, write_arpa
from seqmill.errors import UserError

# Counting takes about 100 bytes of memory a token.
MAX_TOKENS = 200_000_000
# Used when the text is too small or too uniform to estimate discounts from, like KenLM's
# `--discount_fallback`.
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)

_UNKNOWN_ID, _START_ID, _END_ID = 0, 1, 2


@dataclass
class _Level:
    """The different n-grams of one length. All arrays are [n-grams]."""

    word: np.ndarray
    prefix: np.ndarray
    """The n-gram without its last word, as an index into the level below."""
    suffix: np.ndarray
    """The n-gram without its first word, also as an index into the level below."""
    count: np.ndarray


def estimate_arpa(sentences: Iterable[Sequence[str]], order: int, path: Path) -> list[int]:
    """Write the model of these sentences, and return its number of n-grams of each length.

    Tokens may be words or characters, but hold no white space. Nothing is pruned.
    """
    tokens, vocabulary = _token_ids(sentences)
    levels = _count(tokens, len(vocabulary), order)
    sizes = [len(level.word) for level in levels]
    write_arpa(sizes, _ngrams(levels, vocabulary), path)
    return sizes


class CharacterModel:
    """A Kneser-Ney model of characters, kept in arrays so that it scores text without an ARPA
    file."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = dict(arrays)
        """All that the model consists of, for `numpy.savez`."""

    @classmethod
    def estimate(cls, texts: Sequence[str], order: int) -> Self:
        alphabet = np.flatnonzero(np.bincount(_code_points(texts)))
        size = len(alphabet) + 3
        levels = _count(_character_ids(texts, alphabet), size, order)
        probabilities, _ = _interpolate(levels[0], np.array([1 / (size - 1)]))
        arrays = {"alphabet": alphabet, "probabilities1": probabilities}
        for length, level in enumerate(levels[1:], 2):
            probabilities, weights = _interpolate(level, probabilities)
            arrays[f"keys{length}"] = level.prefix * size + level.word
            arrays[f"probabilities{length}"], arrays[f"backoffs{length}"] = probabilities, weights
        return cls(arrays)

    def bits(self, texts: Sequence[str]) -> np.ndarray:
        """The negative log2 probability of each text, including its end symbol. All unseen
        characters share one id."""
        arrays = self.arrays
        tokens, size = _character_ids(texts, arrays["alphabet"]), len(arrays["alphabet"]) + 3
        probabilities, ending_at = arrays["probabilities1"][tokens], tokens.astype(np.int64)
        for length in takewhile(lambda length: f"keys{length}" in arrays, count(2)):
            places = _extensible(tokens, ending_at)
            keys, contexts = arrays[f"keys{length}"], ending_at[places - 1]
            wanted = contexts * size + tokens[places]
            found = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
            is_seen = keys[found] == wanted
            backed_off = arrays[f"backoffs{length}"][contexts] * probabilities[places]
            own = arrays[f"probabilities{length}"][found]
            probabilities[places] = np.where(is_seen, own, backed_off)
            ending_at = np.full(len(tokens), -1)
            ending_at[places[is_seen]] = found[is_seen]
        starts = np.flatnonzero(tokens == _START_ID)
        probabilities[starts] = 1
        return np.add.reduceat(-np.log2(probabilities), starts)


def _code_points(texts: Sequence[str]) -> np.ndarray:
    return np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")


def _character_ids(texts: Sequence[str], alphabet: np.ndarray) -> np.ndarray:
    """The ids of the characters, with each text between a start and an end."""
    ids = np.full(sys.maxunicode + 1, _UNKNOWN_ID, np.intc)
    ids[alphabet] = 3 + np.arange(len(alphabet))
    bounds = np.cumsum([0, *map(len, texts)]).repeat(2)[1:-1]
    return np.insert(ids[_code_points(texts)], bounds, np.tile([_START_ID, _END_ID], len(texts)))


def _extensible(tokens: np.ndarray, ending_at: np.ndarray) -> np.ndarray:
    """The positions of the tokens that extend a known n-gram within their own sentence."""
    return 1 + np.flatnonzero((ending_at[:-1] >= 0) & (tokens[1:] != _START_ID))


def _token_ids(sentences: Iterable[Sequence[str]]) -> tuple[np.ndarray, list[str]]:
    ids = defaultdict(count(3).__next__, {UNKNOWN: _UNKNOWN_ID, START: _START_ID, END: _END_ID})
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
    levels[0].count[_START_ID] = 0  # The start symbol is never predicted.
    ending_at = tokens.astype(np.int64)  # The n-gram that ends at each token, or -1.
    while len(levels) < order:
        places = _extensible(tokens, ending_at)
        if not len(places):  # No sentence is this long.
            break
        keys = np.unique_all(ending_at[places - 1] * size + tokens[places])
        suffix = ending_at[places[keys.indices]]
        levels.append(_Level(keys.values % size, keys.values // size, suffix, keys.counts))
        ending_at = np.full(len(tokens), -1)
        ending_at[places] = keys.inverse_indices
    # Lower orders get continuation counts: the number of distinct words that precede the n-gram.
    # N-grams at the start of a sentence keep their raw counts.
    for level, above in pairwise(levels):
        contexts = np.bincount(above.suffix, minlength=len(level.word))
        level.count = np.where(contexts > 0, contexts, level.count)
    return levels


def _discounts(counts: np.ndarray) -> np.ndarray:
    """The discount of each count: D1, D2 or D3+ in Chen and Goodman's notation."""
    seen = np.bincount(np.minimum(counts, 5), minlength=5)[1:5]  # How many have 1, 2, 3 and 4.
    amounts = np.array(FALLBACK_DISCOUNTS)
    if seen.all():
        times = np.arange(1, 4)
        estimated = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
        amounts = estimated if (estimated > 0).all() else amounts
    return np.append(0, amounts)[np.minimum(counts, 3)]


def _interpolate(level: _Level, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return this level's probabilities and the back-off weights of the level below, whose
    probabilities are `below`."""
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
