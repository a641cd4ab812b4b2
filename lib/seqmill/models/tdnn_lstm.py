"""TDNN+LSTM: its encoder and the LF-MMI head."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.graphs.graph import Graph
from seqmill.data.part import Assets
from seqmill.data.views.features import Features
from seqmill.models.encoders.tdnn_lstm import Network
from seqmill.models.hardware.devices import device_of, to_device
from seqmill.models.heads.lf_mmi import LfMmiHead
from seqmill.models.heads.numerator import Numerators
from seqmill.models.model import Loss, Model


class Speech(NamedTuple):
    frames: Tensor
    """[time, batch, features], with the context that the network reads."""
    speaker_vectors: Tensor
    lengths: Tensor
    """In output frames."""


class Batch(NamedTuple):
    speech: Speech
    numerators: Numerators


class TdnnLstm(Network, LfMmiHead, Model):
    length_fields = ("features",)
    length_unit = "frames"
    not_hidden = ("output*", "*.peepholes")
    origin_remedy = (
        f"{Model.origin_remedy} `objective.xent` adds an output layer, so it must be 0 in both "
        "models or in neither."
    )
    merges_batches = True
    size_settings = "`model.width` or `model.cells`"

    def __init__(self, settings: Any, assets: Assets) -> None:
        features = Features(settings, assets)
        super().__init__(settings.model, features.size, settings.speaker_vector_size)
        self.settings, self.features = settings, features
        self.add_outputs(self.hidden_size, settings.objective, assets)
        self.has_probabilities = self.is_ctc

    def forward(self, batch: Batch, state: Tensor | None = None) -> Loss:
        frames, speaker_vectors, lengths = batch.speech
        hidden, saturations = self.hidden(frames, speaker_vectors)
        loss = self.graph_loss(hidden, lengths, batch.numerators)
        if saturations:
            mean = sum(_mean_without_padding(each, lengths) for each in saturations)
            loss.statistics["saturation"] = (mean * loss.weight / len(saturations), loss.weight)
        return loss

    def graph_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        frames, speaker_vectors, lengths = to_device(self._speech(examples), device_of(self))
        return self.likelihoods(self.hidden(frames, speaker_vectors)[0], lengths)

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        assert isinstance(data, Dataset)
        too_short = self.output_frames(data.lengths("features")) < data.values["frames_needed"]
        return {"too few frames for the transcript at `model.subsampling`": too_short}

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        augmented = self.features.augment(example, random)
        features = augmented["features"]
        if self.output_frames(len(features)) < example["frames_needed"][0]:
            return example
        subsampling = self.settings.model.subsampling
        shifted = np.arange(len(features)) + random.integers(subsampling) - subsampling // 2
        return {**augmented, "features": features.take(shifted, axis=0, mode="clip")}

    def collate(self, examples: Sequence[Example]) -> Batch:
        return Batch(self._speech(examples), Numerators.of(list(map(Graph.within, examples))))

    def _speech(self, examples: Sequence[Example]) -> Speech:
        features = list(map(self.features.of, examples))
        lengths = [self.output_frames(len(each)) for each in features]
        read = self.frames_read(max(lengths))
        frames = np.stack([each.take(read, axis=0, mode="clip") for each in features], axis=1)
        vectors = np.stack([example["speaker_vector"] for example in examples])
        return Speech(torch.from_numpy(frames), torch.from_numpy(vectors), torch.tensor(lengths))

    def describe(self) -> list[str]:
        steps = ", ".join(f"{name} {step}" for name, step in self.steps.items())
        lines = [
            f"input frames for each step of a layer: {steps}",
            f"context: {self.left_context} frames before and {self.right_context} after; "
            f"{self.num_outputs:,} outputs",
        ]
        if not self.is_ctc:
            graph = self.denominator
            lines.append(f"denominator: {graph.num_states:,} states and {graph.num_arcs:,} arcs")
        return lines


def _mean_without_padding(values: Tensor, lengths: Tensor) -> Tensor:
    """`values` is [time, batch] at any frame rate, and the longest utterance fills it."""
    places = torch.arange(len(values), device=values.device)[:, None] / len(values)
    is_real = places < lengths / lengths.max()
    return (values * is_real).sum() / is_real.sum()
