"""A labelled tree as the ids of its words and classes."""

from typing import Any

import numpy as np

from seqmill.data.classes import Classes
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.dataset import Example
from seqmill.data.part import Assets, Preparation
from seqmill.data.text.settings import VectorsJob, VocabularyJob
from seqmill.data.views.view import View
from seqmill.errors import UserError

UNLABELLED = -1


class LabelledTree(View):
    """`words` are the leaves' ids. `sizes`, `levels` and `labels` have an entry for each node."""

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.text.vocabulary import Vocabulary

        self._vocabulary, self._classes = Vocabulary(assets), Classes(assets["classes"])

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        words, jobs = settings.words, {}
        if settings.vectors:
            store = "seqmill.data.text.word_vectors:store_vectors"
            file = VectorsJob(file=settings.vectors, encoding=words.encoding)
            jobs["vectors"] = Preparation("word-vectors", store, file, reads=())
        learn, reads = "seqmill.data.text.vocabulary:learn_vocabulary", ("parsed.train", *jobs)
        job = VocabularyJob(lowercase=words.lowercase, min_count=words.min_count)
        return {"vocabulary": Preparation("word-vocabulary", learn, job, reads), **jobs}

    @classmethod
    def check(cls, settings: Any) -> None:
        if settings.vectors is None and settings.words.min_count is None:
            raise UserError("`words.min_count: null` leaves no word known without `vectors`")
        if settings.vectors is None and settings.words.encoding:
            raise UserError("`words.encoding` has no effect without `vectors`")

    def encode(self, item: Tree) -> Example:
        [tree] = self._classes.as_inputs([item])
        labels = [self._classes.index.get(label or "", UNLABELLED) for label in tree.labels]
        return {
            "words": np.array(list(map(self._vocabulary.id_of, tree.words)), np.int32),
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
