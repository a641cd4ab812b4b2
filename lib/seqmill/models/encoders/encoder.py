"""The base class of speech encoders."""

import inspect
from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn

from seqmill.errors import UserError


class SpeechEncoder(nn.Module, ABC):
    """It is built as `Encoder(input_size, settings)`, with the experiment's `model` section."""

    width: int
    """The size of its states."""

    @abstractmethod
    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """From [batch, frames, input_size] with zeros for padding, and the lengths [batch], to
        states [batch, fewer frames, width] and their lengths."""


def check_arguments(encoder: nn.Module) -> None:
    try:
        inspect.signature(encoder.forward).bind("features", "lengths")
    except TypeError:
        raise UserError(
            f"the encoder `{type(encoder).__name__}` needs a `forward(self, features, lengths)` "
            "that returns its states and their lengths"
        ) from None


def checked_output(returned: Any, features: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The states and lengths that an encoder has returned for these features."""
    match returned:
        case (Tensor() as states, Tensor() as lengths) if not lengths.is_floating_point():
            pass
        case _:
            raise UserError(
                "the encoder must return two tensors: its states, and their lengths as integers"
            )
    found = f"for features {list(features.shape)}, the encoder gives states {list(states.shape)}"
    if states.ndim != 3 or states.shape[::2] != (len(features), width):
        raise UserError(f"{found}. They must be [batch, frames, width], and `width` is {width}.")
    if lengths.shape != (len(features),) or lengths.max() > states.shape[1]:
        raise UserError(
            f"{found} with the lengths {lengths.tolist()}. An encoder that subsamples must shorten "
            "each length to the number of that utterance's states."
        )
    return states, lengths
