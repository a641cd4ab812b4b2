"""The network's outputs and their loss: lattice-free MMI, or CTC."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.graphs.graph import Graph
from seqmill.data.graphs.training_graphs import TrainingGraphs
from seqmill.data.views.features import AugmentingFrontEnd
from seqmill.families.family import Assets
from seqmill.models.encoders.tdnn_lstm import Network
from seqmill.models.hardware.devices import device_of, to_device, without_autocast
from seqmill.models.heads.denominator import Denominator
from seqmill.models.heads.numerator import Numerators
from seqmill.models.model import Loss, Model
from seqmill.models.settings.tdnn_lstm import TdnnLstmSettings

LARGEST_SCORE = 30.0


class Speech(NamedTuple):
    frames: Tensor
    """[time, batch, features], with the context that the network reads."""
    speaker_vectors: Tensor
    lengths: Tensor
    """In output frames."""


class Batch(NamedTuple):
    speech: Speech
    numerators: Numerators


class TdnnLstm(Network, Model):
    length_fields = ("features",)
    length_unit = "frames"
    not_hidden = ("output*", "*.peepholes")
    origin_remedy = (
        f"{Model.origin_remedy} `objective.xent` adds an output layer, so it must be 0 in both "
        "models or in neither."
    )
    merges_batches = True
    size_settings = "`model.width` or `model.cells`"

    def __init__(self, settings: TdnnLstmSettings, assets: Assets) -> None:
        front_end = AugmentingFrontEnd(settings, assets)
        super().__init__(settings.model, front_end.size, settings.speaker_vector_size)
        self.settings, self.front_end = settings, front_end
        graphs = TrainingGraphs(assets["graphs"])
        self.is_ctc, num_outputs = graphs.topology.is_ctc, graphs.topology.num_outputs
        self.num_outputs = num_outputs
        self.output = _zeroed(nn.Linear(self.hidden_size, num_outputs))
        if settings.objective.xent:
            self.output_xent = _zeroed(nn.Linear(self.hidden_size, num_outputs))
        if not self.is_ctc:
            leak = settings.objective.leak
            self.denominator = Denominator(graphs.denominator(), num_outputs, leak)
        self._fraction_done = 0.0

    def advance_to(self, fraction: float) -> None:
        self._fraction_done = fraction

    def forward(self, batch: Batch, state: Tensor | None = None) -> Loss:
        frames, speaker_vectors, lengths = batch.speech
        hidden, saturations = self.hidden(frames, speaker_vectors)
        with without_autocast(hidden.device):
            hidden = hidden.to(next(self.parameters()).dtype)
            loss = (self._ctc if self.is_ctc else self._lf_mmi)(hidden, lengths, batch.numerators)
        if saturations:
            mean = sum(_mean_without_padding(each, lengths) for each in saturations)
            loss.statistics["saturation"] = (mean * loss.weight / len(saturations), loss.weight)
        return loss

    def _ctc(self, hidden: Tensor, lengths: Tensor, numerators: Numerators) -> Loss:
        scores = self.output(hidden).log_softmax(dim=2)
        totals, occupancies = numerators.forward_backward(scores, lengths)
        return Loss(-_with_gradient(totals.sum(), scores, occupancies), lengths.sum())

    def _lf_mmi(self, hidden: Tensor, lengths: Tensor, numerators: Numerators) -> Loss:
        objective, num_frames = self.settings.objective, lengths.sum()
        scores = self.output(hidden)
        # As in Kaldi, a score beyond the limit keeps its gradient.
        limited = scores.detach().clamp(-LARGEST_SCORE, LARGEST_SCORE)
        right, wanted = numerators.forward_backward(limited, lengths)
        every, expected = self.denominator.forward_backward(limited, lengths)
        mmi = _with_gradient((every - right).sum(), scores, expected - wanted)

        is_real = torch.arange(len(scores), device=scores.device)[:, None] < lengths
        squares = (scores.square().sum(dim=2) * is_real).sum()
        loss = Loss(mmi + objective.output_l2 * squares / 2, num_frames)
        loss.statistics["mmi_loss"] = (mmi, num_frames)
        if objective.xent:
            read = hidden if self._fraction_done >= objective.xent_from else hidden.detach()
            xent = -(wanted * self.output_xent(read).log_softmax(dim=2)).sum()
            loss.total = loss.total + objective.xent * xent
            loss.statistics["xent_loss"] = (xent, num_frames)
        return loss

    @torch.inference_mode()
    def scores_of(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """For each example, what the search takes for log likelihoods: [frames, outputs]."""
        speech = to_device(self._speech(examples), device_of(self))
        scores = self.output(self.hidden(speech.frames, speech.speaker_vectors)[0])
        scores = scores.log_softmax(dim=2) if self.is_ctc else scores
        rows = zip(scores.transpose(0, 1).cpu().numpy(), speech.lengths.tolist(), strict=True)
        return [row[:length] for row, length in rows]

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        assert isinstance(data, Dataset)
        too_short = self.output_frames(data.lengths("features")) < data.values["frames_needed"]
        return {"too few frames for the transcript at `model.subsampling`": too_short}

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        features = self.front_end.augmented(example, random)
        if self.output_frames(len(features)) < example["frames_needed"][0]:
            return example
        subsampling = self.settings.model.subsampling
        shifted = np.arange(len(features)) + random.integers(subsampling) - subsampling // 2
        rest = {name: values for name, values in example.items() if name != "samples"}
        return {**rest, "features": features.take(shifted, axis=0, mode="clip")}

    def collate(self, examples: Sequence[Example]) -> Batch:
        return Batch(self._speech(examples), Numerators.of(list(map(Graph.within, examples))))

    def _speech(self, examples: Sequence[Example]) -> Speech:
        features = [self.front_end.features_of(example) for example in examples]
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


def _with_gradient(value: Tensor, scores: Tensor, gradient: Tensor) -> Tensor:
    """The value, as a function of the scores with this gradient."""
    return value + ((scores - scores.detach()) * gradient).sum()


def _mean_without_padding(values: Tensor, lengths: Tensor) -> Tensor:
    """`values` is [time, batch] at any frame rate, and the longest utterance fills it."""
    places = torch.arange(len(values), device=values.device)[:, None] / len(values)
    is_real = places < lengths / lengths.max()
    return (values * is_real).sum() / is_real.sum()


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
