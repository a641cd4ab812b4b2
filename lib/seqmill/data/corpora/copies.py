"""Tells a split that was copied into another from one that only has items in common with it.

Honest splits share items too, such as "Thank you.", but in no particular order. A copy keeps its
order, whatever its format, its compression and the filters that it has passed.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ParsedSplit
from seqmill.data.text.hashes import HASH_TYPE, Hashes, contains

LEAST_PROPORTION = 0.25
"""How much of the smaller split must be in the other one. Less is reported as `overlap`."""
LEAST_NEIGHBOURS = 6
"""In two random orders of any number of items, about one item has the same successor in both. Six
or more do so less than once in 1,000."""
UTTERANCES_PER_BLOCK = 4096


def copied_items(small: ParsedSplit[Any], large: ParsedSplit[Any]) -> int:
    """How many distinct items of `small` are in `large`, if they are a copy, and otherwise 0.
    Memory grows with `small` only."""
    if small.item is Utterance:
        # Many speakers read the same prompts in the same order, so only the sound tells.
        sizes = {each.stored[2] for each in small}
        own, others = _sound_hashes(small, sizes), _sound_hashes(large, sizes)
    else:
        own, others = small.key_blocks(), large.key_blocks()
    distinct, positions = np.unique(np.concatenate(list(own)), return_index=True)
    found = positions[_first_occurrences(distinct, others)]  # In the order of `large`.
    ranks = found.argsort().argsort()
    neighbours = int((np.diff(ranks) == 1).sum())
    is_copy = neighbours >= max(LEAST_NEIGHBOURS, LEAST_PROPORTION * len(distinct))
    return len(found) if is_copy else 0


def _first_occurrences(wanted: Hashes, blocks: Iterable[Hashes]) -> np.ndarray:
    """The indices into `wanted`, which is sorted, in the order in which the blocks first hold
    them."""
    is_seen, found = np.zeros(len(wanted), dtype=bool), [np.zeros(0, dtype=np.intp)]
    for block in blocks:
        indices = wanted.searchsorted(block[contains(wanted, block)])
        indices = indices[~is_seen[indices]]
        found.append(indices[np.sort(np.unique(indices, return_index=True)[1])])
        is_seen[indices] = True
    return np.concatenate(found)


def _sound_hashes(split: ParsedSplit[Any], sizes: set[int]) -> Iterator[Hashes]:
    """Only sounds of these sizes in bytes are read."""
    hashes = (xxh3_64_intdigest(each.read()) for each in split if each.stored[2] in sizes)
    while len(block := np.fromiter(islice(hashes, UTTERANCES_PER_BLOCK), HASH_TYPE)):
        yield block
