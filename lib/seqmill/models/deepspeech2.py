"""The network and its CTC loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.text.ctc_paths import labels_of
from seqmill.data.text.units import Units
from seqmill.data.views.features import AugmentingFrontEnd
from seqmill.families.family import Assets
from seqmill.models.layers.convolution import FREQUENCY, TIME, Convolution
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.recurrent import Layout, recurrent_layer
from seqmill.models.model import Loss, Model
from seqmill.models.settings.deepspeech2 import DeepSpeech2Settings, Size
from seqmill.scoring.error_rates import Errors

# The length for which the original prints its shapes.
FRAMES_DESCRIBED = 161


class Batch(NamedTuple):
    features: Tensor
    """[batch, time, features], padded with zeros."""
    lengths: Tensor
    labels: Tensor
    """Those of all utterances, end to end."""
    label_lengths: Tensor


class DeepSpeech2(Model):
    length_fields = ("features",)
    length_unit = "frames"
    size_settings = "`model.width` or `model.layers`"

    def __init__(self, settings: DeepSpeech2Settings, assets: Assets) -> None:
        super().__init__()
        self.settings, model = settings, settings.model
        self.front_end = AugmentingFrontEnd(settings, assets)
        self.units = Units.open(assets["units"])
        self.blank = len(self.units)

        self.convolutions = nn.ModuleList()
        channels, height = 1, self.front_end.size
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
        frames = layout.unpad(
            image.permute(3, 0, 2, 1).flatten(2)
        )  # [frames, frequency * channels]
        for layer in self.recurrent:
            frames = layer(frames, layout)
        scores = self.output(self.output_dropout(frames)).float()
        return layout.pad(scores.log_softmax(dim=1)), lengths

    def forward(self, batch: Batch, state: Tensor | None = None) -> Loss:
        emissions, lengths = self.emissions(batch.features, batch.lengths)
        # Augmentation may make an utterance too short for its labels. It then has no loss.
        losses = nn.functional.ctc_loss(
            emissions, batch.labels, lengths, batch.label_lengths, self.blank, "none", True
        )
        if self.settings.model.loss_per == "frame":
            loss = Loss((losses / lengths).sum(), len(losses))
        else:
            loss = Loss(losses.sum(), batch.label_lengths.clamp(min=1).sum())
        if not self.training:
            loss.statistics = self._greedy_errors(emissions, lengths, batch)
        return loss

    def _greedy_errors(
        self, emissions: Tensor, lengths: Tensor, batch: Batch
    ) -> dict[str, tuple[Tensor | float, Tensor | float]]:
        paths = zip(emissions.argmax(dim=2).T.cpu().numpy(), lengths.tolist(), strict=True)
        heard = [self.units.decode(labels_of(path[:length], self.blank)) for path, length in paths]
        labels = batch.labels.cpu().split(batch.label_lengths.tolist())
        said = [self.units.decode(each.tolist()) for each in labels]
        words, *edits = Errors.of_words(heard, said).counts.sum(axis=0).tolist()
        return {"wer": (100 * sum(edits), words)}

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
        return {"features": self.front_end.augmented(example, random), "labels": example["labels"]}

    def collate(self, examples: Sequence[Example]) -> Batch:
        features = [self.front_end.features_of(example) for example in examples]
        labels = [example["labels"] for example in examples]
        padded = np.zeros((len(features), max(map(len, features)), self.front_end.size), np.float32)
        for row, frames in zip(padded, features, strict=True):
            row[: len(frames)] = frames
        return Batch(
            torch.from_numpy(padded),
            torch.tensor(list(map(len, features))),
            torch.from_numpy(np.concatenate(labels, dtype=np.int64)),
            torch.tensor(list(map(len, labels))),
        )

    def describe(self) -> list[str]:
        height, frames = self.front_end.size, FRAMES_DESCRIBED
        lines = [f"input: {height} features x {frames} frames, for example"]
        for number, layer in enumerate(self.settings.model.convolutions, 1):
            height, frames = layer.output_size(height, FREQUENCY), layer.output_size(frames, TIME)
            lines.append(f"convolution {number}: {layer.channels} x {height} x {frames}")
        return [*lines, f"output: {len(self.units):,} units and the blank x {frames}"]
