"""The layers, and the frames at which each one is computed."""

import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.models.layers.lstm import Lstm
from seqmill.models.settings.tdnn_lstm import ModelSettings, Offsets

RMS_FLOOR = 1e-6
# The mean of a layer's values at the start. Subtracting it only redefines the next layer's bias,
# but with inputs that are all positive, Adam's steps add up and silence that layer.
USUAL_MEAN = math.pi**-0.5

Count = TypeVar("Count", int, np.ndarray)


class Tdnn(nn.Module):
    """Affine over frames at fixed offsets, ReLU, and scaling to a root mean square of 1.

    It writes every `step`-th frame of the utterance, and reads every `input_step`-th.
    """

    def __init__(
        self, size: int, side_size: int, width: int, offsets: Offsets, step: int, input_step: int
    ) -> None:
        super().__init__()
        self._rows = [(offset - offsets[0]) // input_step for offset in offsets]
        self._stride = step // input_step
        self.affine = nn.Linear(len(offsets) * size + side_size, width)

    def forward(self, frames: Tensor, side: Tensor | None) -> Tensor:
        span = len(frames) - self._rows[-1]
        spliced = _joined([frames[row : row + span : self._stride] for row in self._rows], side)
        active = self.affine(spliced).relu_()
        return nn.functional.rms_norm(active, active.shape[2:], eps=RMS_FLOOR) - USUAL_MEAN


class Network(nn.Module):
    """The layers are attributes named `tdnn1`, `lstm1` and so on, as schedules name them."""

    def __init__(self, settings: ModelSettings, size: int, side_size: int) -> None:
        super().__init__()
        self._subsampling, layers = settings.subsampling, settings.named_layers
        # From the top down, each layer is computed at only the frames that the next one reads.
        steps = [settings.subsampling]
        for layer in reversed(layers.values()):
            gaps = () if layer == "lstm" else (offset - layer[0] for offset in layer)
            steps.insert(0, math.gcd(steps[0], *gaps))
        self.steps, self._input_step = dict(zip(layers, steps[1:], strict=True)), steps[0]

        for (name, layer), input_step in zip(layers.items(), steps, strict=False):
            if layer == "lstm":
                self.add_module(name, Lstm(size + side_size, settings))
            else:
                tdnn = Tdnn(size, side_size, settings.width, layer, self.steps[name], input_step)
                self.add_module(name, tdnn)
            size, side_size = settings.projection if layer == "lstm" else settings.width, 0
        self.hidden_size = size
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=module.in_features**-0.5)
                nn.init.zeros_(module.bias)

        offsets = [layer for layer in layers.values() if layer != "lstm"]
        self.left_context = -sum(each[0] for each in offsets) - settings.label_delay
        self.right_context = sum(each[-1] for each in offsets) + settings.label_delay
        # Outputs before the first, so that a delay hides no input frame from the LSTMs.
        self._early_frames = self.output_frames(settings.label_delay)

    def output_frames(self, input_frames: Count) -> Count:
        return -(-input_frames // self._subsampling)

    def frames_read(self, output_frames: int) -> np.ndarray:
        """The input frames that `hidden` takes. Those outside the utterance repeat its edges."""
        first = -self._early_frames * self._subsampling - self.left_context
        last = (output_frames - 1) * self._subsampling + self.right_context
        return np.arange(first, last + 1, self._input_step)

    def hidden(self, frames: Tensor, speaker_vectors: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The top layer [output frames, batch, size], and each LSTM's saturation [time, batch]."""
        side: Tensor | None = speaker_vectors
        saturations = []
        for name in self.steps:
            layer = self.get_submodule(name)
            if name.startswith("lstm"):
                frames, saturation = layer(_joined([frames], side))
                saturations.append(saturation)
            else:
                frames = layer(frames, side)
            side = None
        return frames[self._early_frames :], saturations


def _joined(parts: list[Tensor], side: Tensor | None) -> Tensor:
    """Parts [time, batch, ...] and a vector for each row of the batch, end to end."""
    if side is not None:
        parts = [*parts, side.expand(len(parts[0]), -1, -1)]
    return torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]
