"""BPE-dropout (Provilkov, Emelianenko and Voita, 2020): cut words anew, skipping some merges.

The segmentations have the distribution of sentencepiece's `enable_sampling`. That draws from a
generator of its own, which cannot be given to one example, so a resumed training would differ.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from seqmill.data.text.bpe import Subwords

MOST_SEGMENTATIONS_REMEMBERED = 300_000  # About 100 MB.

Ids = tuple[int, ...]


class BpeDropout:
    """Samples from the ids that `Subwords.encode` gave, so it needs no text."""

    def __init__(self, subwords: Subwords, proportion: float) -> None:
        processor, self._proportion = subwords.processor, proportion
        self._pieces = subwords.pieces(range(len(subwords)))
        special = (processor.is_control, processor.is_unknown, processor.is_byte)
        self._id_of = {
            piece: index
            for index, piece in enumerate(self._pieces)
            if not any(is_special(index) for is_special in special)
        }
        self._neighbours = {a + b for piece in self._id_of for a, b in pairwise(piece)}
        self._segment = lru_cache(MOST_SEGMENTATIONS_REMEMBERED)(self._merge)

    def sample(self, ids: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Another segmentation of the same text."""
        if not self._proportion:
            return ids
        sampled: list[int] = []
        # Drawing the distance to the next skipped merge, and not a number for each merge, makes a
        # word's segmentation a function of few small numbers, which is mostly in the cache.
        next_skip = random.geometric(self._proportion) - 1
        for word in self._words(ids.tolist()):
            skips: Ids = ()
            pieces, attempts = self._segment(word, skips)
            while next_skip < attempts:
                skips += (next_skip,)
                pieces, attempts = self._segment(word, skips)
                next_skip += random.geometric(self._proportion)
            next_skip -= attempts
            sampled += pieces
        return np.array(sampled, ids.dtype)

    def _words(self, ids: list[int]) -> Iterator[Ids]:
        """Runs of subwords between which no merge is possible. That cuts text without spaces
        into short runs too."""
        pieces, start = self._pieces, 0
        for end in range(1, len(ids)):
            if pieces[ids[end - 1]][-1] + pieces[ids[end]][0] not in self._neighbours:
                yield tuple(ids[start:end])
                start = end
        yield tuple(ids[start:])

    def _merge(self, word: Ids, skips: Ids) -> tuple[Ids, int]:
        """The word's subwords if the attempts to merge with these numbers (from 0) are skipped,
        and the number of attempts."""
        symbols = [symbol for index in word for symbol in self._characters(index)]
        merged = list(map(self._join, symbols, symbols[1:]))  # Of each symbol with the next.
        attempts = 0
        # BPE's earlier merges have the lower ids. Among equals, the leftmost comes first.
        while merged and (best := min(merged)) < len(self._pieces):
            at = merged.index(best)
            if attempts in skips:
                merged[at] = len(self._pieces)
            else:
                symbols[at : at + 2] = [best]
                del merged[at]
                for left in range(max(0, at - 1), min(at + 1, len(merged))):
                    merged[left] = self._join(symbols[left], symbols[left + 1])
            attempts += 1
        return tuple(symbols), attempts

    def _characters(self, index: int) -> list[int]:
        piece = self._pieces[index]
        return [self._id_of[character] for character in piece] if piece in self._id_of else [index]

    def _join(self, left: int, right: int) -> int:
        """The id of two subwords merged, or the size of the vocabulary if there is none."""
        return self._id_of.get(self._pieces[left] + self._pieces[right], len(self._pieces))
