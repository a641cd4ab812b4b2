"""Dropping repeated items from a stream, at eight bytes of memory for each distinct one.

Merging the hashes briefly takes up to about three times that.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import compress, islice
from typing import TypeVar

import numpy as np

from seqmill.data.text.hashes import Hashes, contains, hash_texts

T = TypeVar("T")

BATCH_ITEMS = 16_384


def drop_duplicates(
    items: Iterator[T], key: Callable[[T], str], dropped: Counter[str], reason: str
) -> Iterator[T]:
    """Yield the first item with each key, in order, and count the others under `reason`."""
    seen = _HashSet()
    while batch := list(islice(items, BATCH_ITEMS)):
        is_new = seen.add(hash_texts(map(key, batch)))
        if repeats := len(batch) - int(is_new.sum()):
            dropped[reason] += repeats
        yield from compress(batch, is_new.tolist())


class _HashSet:
    """A set of hashes as sorted runs. Each is over twice as long as the next, so there are few."""

    def __init__(self) -> None:
        self._runs: list[Hashes] = []

    def add(self, hashes: Hashes) -> np.ndarray:
        """Add the hashes, and mark those that are met for the first time."""
        fresh, positions = np.unique(hashes, return_index=True)
        for run in self._runs:
            unseen = ~contains(run, fresh)
            fresh, positions = fresh[unseen], positions[unseen]
        while self._runs and len(self._runs[-1]) <= 2 * len(fresh):
            fresh = np.concatenate([self._runs.pop(), fresh])
            fresh.sort(kind="stable")  # Finds the two sorted halves and merges them in one pass.
        if len(fresh):
            self._runs.append(fresh)
        is_new = np.zeros(len(hashes), dtype=bool)
        is_new[positions] = True
        return is_new
