"""The likeliest class of a sentence, and of each of its phrases."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.models.ensemble import members_of
from seqmill.search.search import Search
from seqmill.tasks.outputs import Labelling


class ClassSearch(Search):
    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        super().__init__(model, settings.decode.batch_tokens)

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Labelling]:
        first = members_of(self.model)[0]
        classes, has_phrases = first.classes, first.labels_phrases
        return [
            Labelling(classes.names[nodes[-1].argmax()], nodes, classes, has_phrases)
            for nodes in self.model.class_probabilities(examples)
        ]
