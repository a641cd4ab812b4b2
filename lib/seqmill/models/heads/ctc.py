"""The CTC head. The blank is its last output."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Example
from seqmill.data.text.ctc_paths import labels_of
from seqmill.data.text.units import Units
from seqmill.models.hardware.devices import at_least_float32
from seqmill.models.heads.head import Head
from seqmill.models.model import Loss, Statistics
from seqmill.scoring.error_rates import Errors


class CtcLabels(NamedTuple):
    ids: Tensor
    """Those of all utterances, end to end."""
    lengths: Tensor

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Self:
        labels = [example["labels"] for example in examples]
        joined = torch.from_numpy(np.concatenate(labels, dtype=np.int64))
        return cls(joined, torch.tensor(list(map(len, labels))))


def ctc_losses(emissions: Tensor, lengths: Tensor, labels: CtcLabels, blank: int) -> Tensor:
    """[batch], for log probabilities [frames, batch, outputs]. Augmentation may make an utterance
    too short for its labels. It then has no loss."""
    return nn.functional.ctc_loss(
        emissions, labels.ids, lengths, labels.lengths, blank, "none", zero_infinity=True
    )


def greedy_errors(
    emissions: Tensor, lengths: Tensor, labels: CtcLabels, units: Units
) -> Statistics:
    """The WER of each frame's best unit, for log probabilities [frames, batch, outputs]."""
    paths = zip(emissions.argmax(dim=2).T.cpu().numpy(), lengths.tolist(), strict=True)
    heard = [units.decode(labels_of(path[:length], len(units))) for path, length in paths]
    said = [units.decode(each.tolist()) for each in labels.ids.cpu().split(labels.lengths.tolist())]
    words, *edits = Errors.of_words(heard, said).counts.sum(axis=0).tolist()
    return {"wer": (100 * sum(edits), words)}


class CtcHead(Head):
    def __init__(self, width: int, units: Units) -> None:
        super().__init__()
        self.units, self.output = units, nn.Linear(width, len(units) + 1)

    def collate(self, examples: Sequence[Example]) -> CtcLabels:
        return CtcLabels.of(examples)

    def loss(self, states: Tensor, lengths: Tensor, targets: CtcLabels) -> Loss:
        emissions = self.scores(states).transpose(0, 1)
        total = ctc_losses(emissions, lengths, targets, len(self.units)).sum()
        statistics = {} if self.training else greedy_errors(emissions, lengths, targets, self.units)
        return Loss(total, targets.lengths.clamp(min=1).sum(), statistics)

    def scores(self, states: Tensor) -> Tensor:
        return at_least_float32(self.output(states)).log_softmax(dim=2)
