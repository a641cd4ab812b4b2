"""The base class of the heads that go on any encoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from seqmill.data.dataset import Example
from seqmill.models.model import Loss


class Head(nn.Module, ABC):
    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Any:
        """The targets of a batch, on the CPU."""

    @abstractmethod
    def loss(self, states: Tensor, lengths: Tensor, targets: Any) -> Loss:
        """For an encoder's states [batch, frames, width] and their lengths [batch]."""
