"""The partitioned multi-layer RNN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Example
from seqmill.data.text.alphabet import Vocabulary
from seqmill.families.family import Assets
from seqmill.models.ensemble import log_mean_exp, members_of
from seqmill.models.hardware.devices import device_of
from seqmill.models.hardware.memory import estimate
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.partitioned_cells import recurrent_layer
from seqmill.models.model import Loss, Model
from seqmill.models.settings.char_rnn import CharRnnSettings

# Roughly what the backward pass keeps of each step, per value of a layer's output.
ACTIVATION_BYTES = 12 * 4


class CharRnn(Model):
    """Its state is [batch, layers, parts, blocks, width]."""

    length_fields = ("tokens",)
    size_settings = "`model.blocks`, `model.width` or `model.layers`"

    def __init__(self, settings: CharRnnSettings, assets: Assets) -> None:
        super().__init__()
        self.vocabulary = Vocabulary.open(assets)
        self._sizes = sizes = settings.model
        self._batch_tokens = settings.train.batch_tokens or 0
        inputs = [sizes.embedding or sizes.width] + [sizes.width] * (sizes.layers - 1)
        self.embedding = nn.Embedding(self.vocabulary.size, sizes.blocks * inputs[0])
        self.embedding_dropout = Dropout(sizes.dropout)
        self.layers = nn.ModuleList(recurrent_layer(size, sizes) for size in inputs)
        self.output = nn.Linear(sizes.blocks * sizes.width, self.vocabulary.size)

    def describe(self) -> list[str]:
        values = self._batch_tokens * len(self.layers) * self._sizes.blocks * self._sizes.width
        batch_gb = values * ACTIVATION_BYTES / 1e9
        return [
            f"memory: {estimate(self)}, and a batch about {batch_gb:,.1f} GB",
            f"the loss is in nats per unit, of {self.vocabulary.size:,} {self.vocabulary.unit}",
        ]

    def collate(self, examples: Sequence[Example]) -> Tensor:
        """[time + 1, batch]"""
        return torch.from_numpy(np.stack([each["tokens"] for each in examples], 1, dtype=np.int64))

    def forward(self, batch: Tensor, state: Tensor | None = None) -> Loss:
        logits, state = self.predict(batch[:-1], state)
        targets = batch[1:].flatten()
        total = nn.functional.cross_entropy(logits.flatten(0, 1), targets, reduction="sum")
        return Loss(total, len(targets), state=state)

    def zero_state(self, rows: int) -> Tensor:
        sizes = self._sizes
        parts = 2 if sizes.cell == "fused-lstm" else 1
        shape = (rows, sizes.layers, parts, sizes.blocks, sizes.width)
        return next(self.parameters()).new_zeros(shape)

    def predict(self, tokens: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """From tokens [time, batch], the logits [time, batch, units] of those that follow them."""
        state = self.zero_state(tokens.shape[1]) if state is None else state
        values = self.embedding_dropout(self.embedding(tokens))  # [time, batch, blocks * size]
        states = []
        for index, layer in enumerate(self.layers):
            if index:  # Each block gets halves of two blocks below. Nothing else mixes them.
                values = values.roll(self._sizes.width // 2, dims=-1)
            by_block = values.unflatten(-1, (self._sizes.blocks, -1)).transpose(1, 2)
            by_block, last = layer(by_block, state[:, index].movedim(0, 2))
            values = by_block.transpose(1, 2).flatten(2)
            states.append(last.movedim(2, 0))
        return self.output(values), torch.stack(states, dim=1).to(state.dtype)

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor]:
        tokens = torch.arange(8, device=device_of(self)).view(4, 2)
        state, steps = None, []
        for row in tokens:
            logits, state = self.predict(row[None], state)
            steps.append(logits)
        return self.predict(tokens, None)[0].log_softmax(2), torch.cat(steps).log_softmax(2)


class CharRnnEnsemble(nn.Module):
    """Predicts by its members' mean probabilities. Its state is theirs, flat and end to end."""

    def __init__(self, members: Sequence[CharRnn]) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(members)
        self.vocabulary = members[0].vocabulary
        self._shapes = [member.zero_state(1).shape[1:] for member in members]

    def predict(self, tokens: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        states: list[Tensor | None] = [None] * len(self.members)
        if state is not None:
            flat = state.split([shape.numel() for shape in self._shapes], dim=1)
            states = [each.unflatten(1, s) for each, s in zip(flat, self._shapes, strict=True)]
        found = [m.predict(tokens, own) for m, own in zip(self.members, states, strict=True)]
        mean = log_mean_exp([logits.log_softmax(2) for logits, _ in found])
        return mean, torch.cat([after.flatten(1) for _, after in found], dim=1)


Predictor = CharRnn | CharRnnEnsemble


def predictor_of(model: nn.Module) -> Predictor:
    members = members_of(model)
    return members[0] if len(members) == 1 else CharRnnEnsemble(members)
