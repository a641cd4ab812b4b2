"""64-bit hashes that replace texts where a corpus is too large to hold in memory.

Among 33 million texts, the chance that any two share a hash is 3 in 100,000.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Hashes = NDArray[np.uint64]

HASH_TYPE = np.dtype("<u8")


def hash_texts(texts: Iterable[str]) -> Hashes:
    """These hashes decide which split an item goes to, so this function must never change."""
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts)), HASH_TYPE)


def unit_interval(hashes: Hashes) -> NDArray[np.float64]:
    """The hashes spread over [0, 1). Only 53 bits are used, or the largest would round to 1."""
    return (hashes >> np.uint64(11)) * 2.0**-53


def contains(ordered: Hashes, hashes: Hashes) -> NDArray[np.bool_]:
    """For each of `hashes`, whether it is in `ordered`, which must be sorted and not empty."""
    return ordered.take(ordered.searchsorted(hashes), mode="clip") == hashes
