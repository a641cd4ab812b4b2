"""The transducer head, with a stateless predictor (Ghodsi and others, 2020). The blank is its last
output.

Shapes: B utterances of at most T frames and U labels; J the joiner's width; V units.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Example
from seqmill.models.hardware.devices import at_least_float32
from seqmill.models.heads.head import Head
from seqmill.models.heads.transducer_cells import cell_scores
from seqmill.models.heads.transducer_loss import transducer_losses
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.transformer import linear
from seqmill.models.model import Loss
from seqmill.models.scorers import Joiner

CONTEXT = 2
"""The predictor sees so many labels."""


class PaddedLabels(NamedTuple):
    ids: Tensor
    """[B, CONTEXT + U + 1], with blanks before and after the labels."""
    lengths: Tensor


class TransducerHead(Head):
    inlined = ("output",)

    def __init__(self, width: int, joiner: int, units: int, dropout: float) -> None:
        super().__init__()
        self.blank = units
        self.embedding = nn.Embedding(units + 1, joiner)
        self.mixture = nn.Parameter(torch.randn(CONTEXT, joiner) * CONTEXT**-0.5)
        self.dropout = Dropout(dropout)
        self.from_encoder = linear(width, joiner, bias=True)
        self.from_predictor = linear(joiner, joiner)
        self.output = nn.Linear(joiner, units + 1)

    def collate(self, examples: Sequence[Example]) -> PaddedLabels:
        lengths = [len(example["labels"]) for example in examples]
        ids = np.full((len(examples), CONTEXT + max(lengths) + 1), self.blank)
        for row, example, length in zip(ids, examples, lengths, strict=True):
            row[CONTEXT : CONTEXT + length] = example["labels"]
        return PaddedLabels(torch.from_numpy(ids), torch.tensor(lengths))

    def predict(self, contexts: Tensor) -> Tensor:
        """[..., CONTEXT] -> [..., J]: a depthwise convolution over the last labels."""
        mixed = (self.embedding(contexts) * self.mixture).sum(-2).relu()
        return self.from_predictor(self.dropout(mixed))

    def join(self, frames: Tensor, predicted: Tensor) -> Tensor:
        """[..., V + 1]: log probabilities."""
        return at_least_float32(self.output((frames + predicted).tanh_())).log_softmax(-1)

    def loss(self, states: Tensor, lengths: Tensor, targets: PaddedLabels) -> Loss:
        predicted = self.predict(targets.ids[:, :-1].unfold(1, CONTEXT, 1))  # [B, U + 1, J]
        labels = targets.ids[:, CONTEXT:]
        wanted = torch.stack([torch.full_like(labels, self.blank), labels], dim=2)
        frames = self.from_encoder(states)
        stays, moves = cell_scores(frames, predicted, self.output, wanted).unbind(3)
        losses = transducer_losses(stays, moves, lengths, targets.lengths)
        return Loss(losses.sum(), targets.lengths.clamp(min=1).sum())


class HeadJoiner(Joiner):
    def __init__(self, head: TransducerHead, states: Tensor, lengths: Tensor) -> None:
        self._head, self._frames = head, head.from_encoder(states)
        self.frames, self.context = lengths.tolist(), CONTEXT

    def scores(self, inputs: Tensor, frames: Tensor, contexts: Tensor) -> Tensor:
        return self._head.join(self._frames[inputs, frames], self._head.predict(contexts))
