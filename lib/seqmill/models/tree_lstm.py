"""The Tree-LSTM, and its loss at every labelled node."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.classes import Classes
from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.part import Assets
from seqmill.data.text.vocabulary import Vocabulary
from seqmill.data.views.trees import UNLABELLED
from seqmill.errors import UserError
from seqmill.models.hardware.devices import device_of, is_gpu, to_device
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.forest import Forest, forest_of
from seqmill.models.layers.tree_cell import Cell
from seqmill.models.model import Loss, Model, Statistics
from seqmill.models.settings.tree_lstm import DEFAULT_EMBEDDING

RANDOM_VECTOR_BOUND = 0.05


class TreeLstm(Model):
    length_fields = ("words",)
    length_unit = "words"
    merges_batches = labels_phrases = True
    size_settings = "`model.width` or `model.embedding`"

    def __init__(self, settings: Any, assets: Assets) -> None:
        super().__init__()
        model = settings.model
        self.vocabulary, self.classes = Vocabulary(assets), Classes(assets["classes"])
        if "binary" in settings.train.select_by and not self.classes.polarities.any():
            raise UserError(
                f"`train.select_by: {settings.train.select_by}` needs classes with an order. "
                "List them in `classes`, from the most negative to the most positive."
            )
        self.embedding = nn.Embedding.from_pretrained(
            _initial_vectors(self.vocabulary, model.embedding), freeze=False, sparse=True
        )
        self._table_shape = self.embedding.weight.shape
        self.embedding_dropout = Dropout(model.dropout)
        self.cell = Cell(self.embedding.embedding_dim, model.width, model.dropout)
        self.output_dropout = Dropout(model.dropout)
        self.output = nn.Linear(model.width, len(self.classes.names))
        bound = math.sqrt(3 / model.width)
        nn.init.uniform_(self.output.weight, -bound, bound)
        nn.init.zeros_(self.output.bias)

    def logits(self, forest: Forest) -> Tensor:
        """[nodes, classes]"""
        # A sparse gradient saves a CPU most of the table. On a GPU it is a host sync.
        for table in self.embedding.modules() if is_gpu(forest.words) else ():
            if isinstance(table, nn.Embedding):
                table.sparse = False
        words = self.embedding(forest.words)
        if len(forest.unseen):
            words = words.index_copy(0, forest.unseen, forest.unseen_vectors.to(words.dtype))
        states = self.cell(self.embedding_dropout(words), forest.children, forest.level_sizes)
        return self.output(self.output_dropout(states))

    def class_probabilities(self, examples: Sequence[Example]) -> list[np.ndarray]:
        forest = to_device(self.collate(examples), device_of(self))
        nodes = self.logits(forest).softmax(dim=1)[forest.places].cpu()
        return [tree.numpy() for tree in nodes.split([len(each["sizes"]) for each in examples])]

    def forward(self, batch: Forest, state: Tensor | None = None) -> Loss:
        logits = self.logits(batch)
        total = nn.functional.cross_entropy(
            logits, batch.labels, ignore_index=UNLABELLED, reduction="sum"
        )
        loss = Loss(total, (batch.labels != UNLABELLED).sum())
        if not self.training:
            for scope, nodes in (("root", batch.roots), ("all", slice(None))):
                loss.statistics |= self._accuracies(scope, logits[nodes], batch.labels[nodes])
        return loss

    def _accuracies(self, scope: str, logits: Tensor, labels: Tensor) -> Statistics:
        known = labels != UNLABELLED
        probabilities = logits[known].detach().float().softmax(dim=1).cpu().numpy()
        references = labels[known].cpu().numpy()
        polarities = self.classes.polarities[references]
        hits = probabilities.argmax(axis=1) == references
        binary_hits = (self.classes.polarity_of(probabilities) == polarities)[polarities != 0]
        return {
            f"{scope}_accuracy": (100 * int(hits.sum()), len(hits)),
            f"{scope}_binary_accuracy": (100 * int(binary_hits.sum()), len(binary_hits)),
        }

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        assert isinstance(data, Dataset)
        roots = data.values["labels"][data.lengths("labels").cumsum(dtype=np.int64) - 1]
        return {"its label is missing, or is none of the model's classes": roots == UNLABELLED}

    def collate(self, examples: Sequence[Example]) -> Forest:
        return forest_of(examples, self.vocabulary)

    def describe(self) -> list[str]:
        words, size = self._table_shape
        return [f"{words:,} word vectors of size {size}; {len(self.classes.names)} classes"]


def _initial_vectors(vocabulary: Vocabulary, size: int | None) -> Tensor:
    pretrained = vocabulary.vectors.table if vocabulary.vectors else None
    if pretrained is not None:
        if size not in (None, pretrained.shape[1]):
            raise UserError(
                f"`model.embedding` is {size}, but the `vectors` have size {pretrained.shape[1]}. "
                "Leave it out."
            )
        size = pretrained.shape[1]
    table = torch.empty(len(vocabulary), size or DEFAULT_EMBEDDING)
    table.uniform_(-RANDOM_VECTOR_BOUND, RANDOM_VECTOR_BOUND)
    if pretrained is not None and not table.is_meta and (rows := vocabulary.pretrained_rows()):
        table[list(rows)] = torch.from_numpy(pretrained[list(rows.values())])
    return table
