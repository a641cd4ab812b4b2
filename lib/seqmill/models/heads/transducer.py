"""The transducer head, with a stateless predictor (Ghodsi and others, 2020). The blank is its last
output.

Shapes: B utterances of at most T frames and U labels; J the joiner's width; V units.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from seqmill.data.dataset import Example
from seqmill.models.hardware.devices import at_least_float32, is_gpu
from seqmill.models.heads.head import Head
from seqmill.models.heads.transducer_loss import transducer_losses
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.transformer import linear
from seqmill.models.model import Loss
from seqmill.models.scorers import Joiner

CONTEXT = 2
"""The predictor sees so many labels."""
# The loss joins a few frames at a time, into about so many numbers, and again in the backward pass.
NUMBERS_ON_CPU, NUMBERS_ON_GPU = 2**21, 2**26


class PaddedLabels(NamedTuple):
    ids: Tensor
    """[B, CONTEXT + U + 1], with blanks before and after the labels."""
    lengths: Tensor


class TransducerHead(Head):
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
        budget = NUMBERS_ON_GPU if is_gpu(states) else NUMBERS_ON_CPU
        count = max(1, budget // (labels.numel() * max(self.blank + 1, predicted.shape[2])))
        cells = [
            checkpoint(
                self._cells, each, predicted, wanted, use_reentrant=False, preserve_rng_state=False
            )
            for each in self.from_encoder(states).split(count, dim=1)
        ]
        stays, moves = torch.cat(cells, dim=1).unbind(3)
        losses = transducer_losses(stays, moves, lengths, targets.lengths)
        return Loss(losses.sum(), targets.lengths.clamp(min=1).sum())

    def _cells(self, frames: Tensor, predicted: Tensor, wanted: Tensor) -> Tensor:
        """[B, frames, U + 1, 2]: the log probabilities of the blank and of the next label."""
        scores = self.join(frames[:, :, None], predicted[:, None])
        return scores.gather(3, wanted[:, None].expand(-1, frames.shape[1], -1, -1))


class HeadJoiner(Joiner):
    def __init__(self, head: TransducerHead, states: Tensor, lengths: Tensor) -> None:
        self._head, self._frames = head, head.from_encoder(states)
        self.frames, self.context = lengths.tolist(), CONTEXT

    def scores(self, inputs: Tensor, frames: Tensor, contexts: Tensor) -> Tensor:
        return self._head.join(self._frames[inputs, frames], self._head.predict(contexts))
