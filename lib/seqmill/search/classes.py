"""From trees to the class of each node."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from seqmill.data.corpora.labelled.brackets import bracketed
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.dataset import Example
from seqmill.families.family import Assets
from seqmill.models.ensemble import members_of
from seqmill.models.hardware.devices import to_device
from seqmill.models.settings.tree_lstm import TreeLstmSettings
from seqmill.models.tree_lstm import TreeLstm
from seqmill.search.search import Output, Search


@dataclass
class Classification(Output):
    probabilities: np.ndarray
    """[nodes, classes]"""


class Classifier(Search):
    def __init__(self, model: nn.Module, settings: TreeLstmSettings, assets: Assets) -> None:
        super().__init__(model, settings.decode.batch_tokens)
        self._members: list[TreeLstm] = members_of(model)
        self._classes = self._members[0].classes

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Classification]:
        forest = to_device(self._members[0].collate(examples), self.device)
        by_member = [member.logits(forest).softmax(dim=1) for member in self._members]
        probabilities = torch.stack(by_member).mean(dim=0)[forest.places].cpu()
        trees = probabilities.split([len(example["sizes"]) for example in examples])
        return [
            Classification(self._classes.names[int(nodes[-1].argmax())], nodes.numpy())
            for nodes in trees
        ]

    def files(self, number: int, item: Tree, output: Classification) -> dict[str, str]:
        classes, probabilities = self._classes, output.probabilities
        labels = [classes.names[index] for index in probabilities.argmax(axis=1)]
        at_root = [round(probability, 6) for probability in probabilities[-1].tolist()]
        details: dict[str, object] = {
            "probabilities": dict(zip(classes.names, at_root, strict=True)),
            "labels": labels,
        }
        if classes.polarities.any():
            details["polarities"] = classes.polarity_of(probabilities).tolist()
        return {
            **super().files(number, item, output),
            "trees": bracketed(item.words, item.sizes, labels) + "\n",
            "jsonl": json.dumps(details) + "\n",
        }
