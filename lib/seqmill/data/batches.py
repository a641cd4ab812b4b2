"""Sorting examples by length, and cutting them into batches."""

from collections.abc import Iterator

import numpy as np


def fill_batches(
    order: np.ndarray, sizes: np.ndarray, max_tokens: int | None, max_seqs: int | None
) -> Iterator[np.ndarray]:
    """Cut `order` greedily into batches whose padded size, which is the number of examples times
    the longest, is at most `max_tokens`.

    An example that is longer than that gets a batch to itself.
    """
    start = 0
    while start < len(order):
        count = max_seqs or len(order)
        if max_tokens:
            count = min(count, max_tokens // max(1, int(sizes[order[start]])))
            longest = np.maximum.accumulate(sizes[order[start : start + count]])
            padded = longest * np.arange(1, len(longest) + 1)
            count = max(1, int(np.searchsorted(padded, max_tokens, side="right")))
        yield order[start : start + count]
        start += count


def sorted_by(order: np.ndarray, lengths: np.ndarray, *, falling: bool = False) -> np.ndarray:
    keys = lengths[order]
    if len(keys) and keys.max() < 2**15:
        keys = keys.astype(np.int16)  # For 16 bits numpy has a radix sort, in linear time.
    return order[np.argsort(-keys if falling else keys, kind="stable")]
