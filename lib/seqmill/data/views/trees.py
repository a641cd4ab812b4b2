"""Trees as examples."""

from collections.abc import Iterable, Iterator

import numpy as np

from seqmill.data.classes import Classes
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.dataset import Example
from seqmill.data.text.vocabulary import Vocabulary
from seqmill.families.family import Assets

UNLABELLED = -1


def encode_trees(trees: Iterable[Tree], settings: object, assets: Assets) -> Iterator[Example]:
    vocabulary = Vocabulary(assets)
    classes = Classes(assets["classes"])
    for tree in classes.as_inputs(trees):
        labels = [classes.index.get(label or "", UNLABELLED) for label in tree.labels]
        yield {
            "words": np.array(list(map(vocabulary.id_of, tree.words)), np.int32),
            "sizes": np.array(tree.sizes, np.int32),
            "levels": np.array(_levels(tree.sizes), np.int32),
            "labels": np.array(labels, np.int32),
        }


def _levels(sizes: list[int]) -> list[int]:
    """0 for a leaf, and otherwise one more than the higher child's."""
    levels: list[int] = []
    for node, size in enumerate(sizes):
        levels.append(0 if size == 1 else 1 + max(levels[-1], levels[node - 2 * sizes[node - 1]]))
    return levels
