"""The base class of speech encoders."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class SpeechEncoder(nn.Module, ABC):
    """It is built as `Encoder(input_size, settings)`, with the experiment's `model` section."""

    width: int
    """The size of its states."""

    @abstractmethod
    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """From [batch, frames, input_size] with zeros for padding, and the lengths [batch], to
        states [batch, fewer frames, width] and their lengths."""
