"""The `model` section of a `deepspeech2` experiment."""

from typing import Any, Literal, TypeVar

from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import Positive, Proportion, Settings

Size = TypeVar("Size", bound=Any)
"""A number, or an array of them."""


class ConvolutionSettings(Settings):
    channels: Positive = 32
    """The number of filters."""
    kernel: tuple[Positive, Positive] = (5, 5)
    """Their size in frequency and in time. Half of it is added as padding on each side."""
    stride: tuple[Positive, Positive] = (2, 2)
    """Their step in frequency and in time."""

    def output_size(self, size: Size, axis: int) -> Size:
        """The output size for an input `size` along frequency (axis 0) or time (axis 1)."""
        return (size - self.kernel[axis] % 2) // self.stride[axis] + 1


class ModelSettings(ExtensibleModelSettings):
    convolutions: tuple[ConvolutionSettings, ...] = (
        ConvolutionSettings(),
        ConvolutionSettings(stride=(2, 1)),
    )
    """The layers before the recurrent ones."""
    cell: Literal["fused-lstm", "fused-gru", "simple", "gru"] = "fused-lstm"
    """The recurrent cell. `simple` and `gru` are those of PaddlePaddle's DeepSpeech2. The fused
    cells are torch's, and much faster."""
    layers: Positive = 3
    """Bidirectional recurrent layers."""
    width: Positive = 256
    """The size of each direction's state."""
    share_input_weights: bool = True
    """Whether the two directions of a `simple` layer project their input by the same weights."""
    dropout: Proportion = 0.1
    """Dropout on the input of each recurrent layer and of the output layer."""
    loss_per: Literal["label", "frame"] = "label"
    """With `label`, the loss is a mean over all labels. With `frame`, as in PaddlePaddle's
    DeepSpeech2, each utterance's loss is divided by its output frames, and the utterances are
    averaged."""

    def dropout_sites(self) -> list[str]:
        recurrent = (f"recurrent.{index}.dropout" for index in range(self.layers))
        return [*recurrent, "output_dropout"]
