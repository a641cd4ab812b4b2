"""A batch: examples as one forest that is sorted by level."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqmill.data.dataset import Example
from seqmill.data.text.vocabulary import UNKNOWN, Vocabulary


class Forest(NamedTuple):
    """The nodes of several trees, level by level from the leaves up."""

    words: Tensor
    """[leaves]: rows of the trained table."""
    unseen: Tensor
    """The leaves whose word has a pretrained vector and no trained one."""
    unseen_vectors: Tensor
    """[unseen, embedding]"""
    children: Tensor
    """[inner nodes, 2]"""
    level_sizes: list[int]
    """The number of nodes on each level above the leaves."""
    labels: Tensor
    """[nodes]"""
    places: Tensor
    """[nodes]: where the nodes of the examples, laid end to end, stand in the forest."""
    roots: Tensor
    """[trees]"""


def forest_of(examples: Sequence[Example], vocabulary: Vocabulary) -> Forest:
    words, sizes, levels, labels = (
        np.concatenate([example[field] for example in examples], dtype=np.int64)
        for field in ("words", "sizes", "levels", "labels")
    )
    order = levels.argsort(kind="stable")  # So the leaves stay in the order of their words.
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    inner = order[len(words) :]
    children = np.stack([inner - 2 * sizes[inner - 1], inner - 1], axis=1)
    roots = np.cumsum([len(example["sizes"]) for example in examples]) - 1

    unseen = np.flatnonzero(words >= len(vocabulary))
    table = vocabulary.vectors.table if vocabulary.vectors else np.empty((0, 0), np.float32)
    unseen_vectors = table[words[unseen] - len(vocabulary)]
    words[unseen] = UNKNOWN
    return Forest(
        words=torch.from_numpy(words),
        unseen=torch.from_numpy(unseen),
        unseen_vectors=torch.from_numpy(unseen_vectors),
        children=torch.from_numpy(places[children]),
        level_sizes=np.bincount(levels)[1:].tolist(),
        labels=torch.from_numpy(labels[order]),
        places=torch.from_numpy(places),
        roots=torch.from_numpy(places[roots]),
    )
