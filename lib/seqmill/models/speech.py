"""A speech model that is put together from an encoder and heads."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.part import Assets
from seqmill.data.views.features import Features
from seqmill.data.views.labels import Labels
from seqmill.errors import UserError
from seqmill.models.encoders.encoder import SpeechEncoder, check_arguments, checked_output
from seqmill.models.hardware.devices import device_of, rows_on_host, to_device
from seqmill.models.heads.ctc import CtcHead
from seqmill.models.heads.head import Head
from seqmill.models.model import Loss, Model
from seqmill.models.own_parts import check_random_tensors_are_saved, check_weights_are_registered

# In frames. An encoder is tried on such inputs to see how it subsamples, and treats padding.
# The usual strides divide the first, and leave a remainder of the second at every layer.
LONG_PROBE, SHORT_PROBE = 480, 97


class SpeechBatch(NamedTuple):
    features: Tensor
    """[batch, frames, size], padded with zeros."""
    lengths: Tensor
    targets: dict[str, Any]
    """By head."""
    labels: int
    """Their number, with at least one for each utterance."""


class EncoderWithHeads(Model):
    length_fields = ("features",)
    length_unit = "frames"
    not_hidden: ClassVar[tuple[str, ...]] = ("heads.*.output*", "*embedding*")

    def __init__(self, settings: Any, assets: Assets, encoder: type[SpeechEncoder]) -> None:
        super().__init__()
        self.features, self.units = Features(settings, assets), Labels(settings, assets).units
        build = partial(encoder, self.features.size, settings.model)
        self.encoder = build()
        check_weights_are_registered(self)
        check_random_tensors_are_saved(self.encoder, build, encoder.__name__)
        if not isinstance(getattr(self.encoder, "width", None), int):
            raise UserError(f"`{encoder.__name__}` must set `self.width`, the size of its states")
        self._width = self.encoder.width
        self.heads: Any = nn.ModuleDict(self.new_heads(settings, assets))

    def new_heads(self, settings: Any, assets: Assets) -> dict[str, Head]:
        return {"ctc": CtcHead(self._width, self.units)}

    def advance_to(self, fraction: float) -> None:
        vars(self).pop("_ignores_padding", None)  # New weights may show what zeros hid.

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        return self.features.augment(example, random)

    def collate(self, examples: Sequence[Example]) -> SpeechBatch:
        targets = {name: head.collate(examples) for name, head in self.heads.items()}
        labels = sum(max(1, len(example["labels"])) for example in examples)
        return SpeechBatch(*self._inputs(examples), targets, labels)

    def forward(self, batch: SpeechBatch, state: Tensor | None = None) -> Loss:
        states, lengths = self.states_of(batch.features, batch.lengths)
        return self.heads["ctc"].loss(states, lengths, batch.targets["ctc"])

    def states_of(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """An encoder of the user's may round the length of a very short utterance down to 0."""
        states, lengths = self.encoder(features, lengths)
        return states, lengths.long().clamp(min=1)

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        assert isinstance(data, Dataset)
        self.probe(SHORT_PROBE)  # So that wrongly rounded lengths are refused before training.
        too_short = self.output_frames(data.lengths("features")) < data.values["frames_needed"]
        return {"too few frames for the transcript after the encoder's subsampling": too_short}

    def output_frames(self, frames: np.ndarray) -> np.ndarray:
        """Exact if the encoder has a method of this name, and otherwise in proportion."""
        if hasattr(self.encoder, "output_frames"):
            return self.encoder.output_frames(frames)  # type: ignore[operator]
        return np.ceil(frames * self._frames_per_input)

    def frame_scores(
        self, examples: Sequence[Example], memory: dict | None = None
    ) -> list[np.ndarray]:
        states, lengths = self.encode(examples, memory)
        return rows_on_host(self.heads["ctc"].scores(states), lengths)

    def encode(
        self, examples: Sequence[Example], memory: dict | None = None
    ) -> tuple[Tensor, Tensor]:
        """The states and their lengths. A search that asks several heads keeps them in `memory`."""
        memory = {} if memory is None else memory
        if self not in memory and (len(examples) == 1 or self._ignores_padding):
            memory[self] = self.states_of(*to_device(self._inputs(examples), device_of(self)))
        elif self not in memory:
            states, lengths = zip(*(self.encode([example]) for example in examples), strict=True)
            memory[self] = (
                nn.utils.rnn.pad_sequence([each[0] for each in states], True),
                torch.cat(lengths),
            )
        return memory[self]

    @cached_property
    def _frames_per_input(self) -> float:
        return len(self.probe(LONG_PROBE)) / LONG_PROBE

    def _inputs(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        features, lengths = self.features.collate(examples)
        return torch.from_numpy(features), torch.from_numpy(lengths)

    @cached_property
    def _ignores_padding(self) -> bool:
        """If not, each utterance is decoded alone, so that no output depends on its batch."""
        alone, beside = self.probe(SHORT_PROBE), self.probe(SHORT_PROBE, LONG_PROBE)
        return alone.shape == beside.shape and torch.allclose(alone, beside, atol=1e-4, rtol=1e-4)

    @torch.no_grad()
    def probe(self, *lengths: int) -> Tensor:
        """[frames, width]: the states of the first of some made-up utterances."""
        size, was_training = self.features.size, self.encoder.training
        noises = (np.random.default_rng(n).standard_normal((n, size), np.float32) for n in lengths)
        inputs = to_device(self._inputs([{"features": each} for each in noises]), device_of(self))
        check_arguments(self.encoder)
        with torch.random.fork_rng(devices=[]):
            returned = self.encoder.eval()(*inputs)
        self.encoder.train(was_training)
        states, found = checked_output(returned, inputs[0], self._width)
        return states[0, : found[0]]
