"""The layers that read features as an image of frequency by time."""

import torch
from torch import Tensor, nn

from seqmill.models.layers.recurrent import clipped_relu
from seqmill.models.settings.deepspeech2 import ConvolutionSettings

FREQUENCY, TIME = 0, 1


class Convolution(nn.Module):
    def __init__(self, channels: int, settings: ConvolutionSettings) -> None:
        super().__init__()
        self.settings = settings
        padding = (settings.kernel[FREQUENCY] // 2, settings.kernel[TIME] // 2)
        self.filters = nn.Conv2d(
            channels, settings.channels, settings.kernel, settings.stride, padding, bias=False
        )
        self.norm = nn.BatchNorm2d(settings.channels)

    def forward(self, image: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, channels, frequency, time] and its lengths in time, before and after."""
        # With channels last in memory, a CPU trains the whole model about a tenth faster.
        image = self.filters(image).contiguous(memory_format=torch.channels_last)
        image = clipped_relu(self.norm(image))
        lengths = self.settings.output_size(lengths, TIME)
        # Past its end, an utterance must show the next layer the zeros that it would see alone.
        is_real = torch.arange(image.shape[3], device=image.device) < lengths[:, None]
        return image * is_real[:, None, None, :], lengths
