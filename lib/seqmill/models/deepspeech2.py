"""DeepSpeech2: convolutions and recurrent layers, trained with CTC."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.part import Assets
from seqmill.data.views.features import Features
from seqmill.data.views.labels import Labels
from seqmill.models.hardware.devices import device_of, rows_on_host, to_device
from seqmill.models.heads.ctc import CtcLabels, ctc_losses, greedy_errors
from seqmill.models.layers.convolution import FREQUENCY, TIME, Convolution
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.recurrent import Layout, recurrent_layer
from seqmill.models.model import Loss, Model
from seqmill.models.settings.deepspeech2 import Size

# The length for which the original prints its shapes.
FRAMES_DESCRIBED = 161


class Batch(NamedTuple):
    features: Tensor
    """[batch, time, features], padded with zeros."""
    lengths: Tensor
    labels: CtcLabels


class DeepSpeech2(Model):
    length_fields = ("features",)
    length_unit = "frames"
    size_settings = "`model.width` or `model.layers`"

    def __init__(self, settings: Any, assets: Assets) -> None:
        super().__init__()
        self.settings, model = settings, settings.model
        self.features, self.units = Features(settings, assets), Labels(settings, assets).units

        self.convolutions = nn.ModuleList()
        channels, height = 1, self.features.size
        for layer in model.convolutions:
            self.convolutions.append(Convolution(channels, layer))
            channels, height = layer.channels, layer.output_size(height, FREQUENCY)
        sizes = [channels * height] + [2 * model.width] * (model.layers - 1)
        self.recurrent = nn.ModuleList(recurrent_layer(size, model) for size in sizes)
        self.output_dropout = Dropout(model.dropout)
        self.output = nn.Linear(2 * model.width, len(self.units) + 1)

    def emissions(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Log probabilities [time, batch, units + 1] of the output frames, and their numbers."""
        image = features.transpose(1, 2)[:, None]  # [batch, 1, frequency, time]
        for convolution in self.convolutions:
            image, lengths = convolution(image, lengths)
        layout = Layout(lengths, image.shape[3])
        frames = layout.unpad(image.permute(3, 0, 2, 1).flatten(2))  # [frames, features]
        for layer in self.recurrent:
            frames = layer(frames, layout)
        scores = self.output(self.output_dropout(frames)).float()
        return layout.pad(scores.log_softmax(dim=1)), lengths

    def forward(self, batch: Batch, state: Tensor | None = None) -> Loss:
        emissions, lengths = self.emissions(batch.features, batch.lengths)
        losses = ctc_losses(emissions, lengths, batch.labels, len(self.units))
        if self.settings.model.loss_per == "frame":
            loss = Loss((losses / lengths).sum(), len(losses))
        else:
            loss = Loss(losses.sum(), batch.labels.lengths.clamp(min=1).sum())
        if not self.training:
            loss.statistics = greedy_errors(emissions, lengths, batch.labels, self.units)
        return loss

    def frame_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        batch = to_device(self.collate(examples), device_of(self))
        emissions, lengths = self.emissions(batch.features, batch.lengths)
        return rows_on_host(emissions.transpose(0, 1), lengths)

    def output_frames(self, frames: Size) -> Size:
        for layer in self.settings.model.convolutions:
            frames = layer.output_size(frames, TIME)
        return frames

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        assert isinstance(data, Dataset)
        too_short = self.output_frames(data.lengths("features")) < data.values["frames_needed"]
        return {
            "too few frames for the transcript at the strides of `model.convolutions`": too_short
        }

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        return self.features.augment(example, random)

    def collate(self, examples: Sequence[Example]) -> Batch:
        features, lengths = map(torch.from_numpy, self.features.collate(examples))
        return Batch(features, lengths, CtcLabels.of(examples))

    def describe(self) -> list[str]:
        height, frames = self.features.size, FRAMES_DESCRIBED
        lines = [f"input: {height} features x {frames} frames, for example"]
        for number, layer in enumerate(self.settings.model.convolutions, 1):
            height, frames = layer.output_size(height, FREQUENCY), layer.output_size(frames, TIME)
            lines.append(f"convolution {number}: {layer.channels} x {height} x {frames}")
        return [*lines, f"output: {len(self.units):,} units and the blank x {frames}"]
