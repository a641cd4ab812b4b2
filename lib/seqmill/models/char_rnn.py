"""The partitioned multi-layer RNN."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.views.alphabet import Vocabulary
from seqmill.models.hardware.devices import device_of, to_device
from seqmill.models.hardware.memory import estimate
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.partitioned_cells import recurrent_layer
from seqmill.models.model import Loss, Model
from seqmill.models.scorers import Rows, StepScorer

# Roughly what the backward pass keeps of each step, per value of a layer's output.
ACTIVATION_BYTES = 12 * 4
TOKENS_PER_PASS = 4096


class Prefixes(NamedTuple):
    """Whole lines that a model has read, so that it need not read them again."""

    scores: list[np.ndarray]
    """For each text, the log probabilities of its tokens."""
    state: Tensor
    """It has yet to read the newline before the next line, which predicts that line's start."""


Cache = dict[nn.Module, Prefixes]
"""By model, as the members of an ensemble share one."""


class CharRnn(Model):
    """Its state is [batch, layers, parts, blocks, width]."""

    length_fields = ("tokens",)
    size_settings = "`model.blocks`, `model.width` or `model.layers`"

    def __init__(self, settings: Any, assets: Assets) -> None:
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

    def token_scores(
        self, examples: Sequence[Example], cache: Cache | None = None
    ) -> list[np.ndarray]:
        return self._read(examples, (cache or {}).get(self)).scores

    def step_scorer(
        self, examples: Sequence[Example], cache: Cache | None = None
    ) -> "RecurrentSteps":
        """Continue each example's `tokens`, which it enters in the cache."""
        cache = {} if cache is None else cache
        cache[self] = self._read(examples, cache.get(self))
        return RecurrentSteps(self, cache[self].state)

    def _read(self, examples: Sequence[Example], before: Prefixes | None) -> Prefixes:
        """Go through the `tokens` that follow `before`, with no padding and in bounded memory."""
        newline, device = self.vocabulary.newline, device_of(self)
        if before is None:  # With the newline that is still to come, a conversation has ended.
            _, start = self.predict(to_device(torch.tensor([[newline]]), device), None)
            before = Prefixes(
                [np.zeros(0)] * len(examples), start.expand(len(examples), *start.shape[1:])
            )
        texts = [
            np.append(newline, example["tokens"][len(known) :]).astype(np.int64)
            for example, known in zip(examples, before.scores, strict=True)
        ]
        lengths = np.array([len(text) - 1 for text in texts])
        state, done = before.state.clone(), 0
        scores = state.new_empty(len(texts), lengths.max())
        while len(rows := np.flatnonzero(lengths > done)):
            end = min(lengths[rows].min(), done + max(1, TOKENS_PER_PASS // len(rows)))
            window = np.stack([texts[row][done : end + 1] for row in rows], axis=1)
            moved = to_device(torch.from_numpy(np.vstack([rows, window])), device)
            places, tokens = moved[0], moved[1:]  # [rows] and [time + 1, rows]
            logits, state[places] = self.predict(tokens[:-1], state[places])
            scores[places, done:end] = (
                logits.log_softmax(2).gather(2, tokens[1:, :, None])[..., 0].T
            )
            done = end
        parts = zip(before.scores, scores.cpu().numpy(), lengths, strict=True)
        return Prefixes([np.append(old, new[:length]) for old, new, length in parts], state)

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor]:
        tokens = torch.arange(8, device=device_of(self)).view(4, 2)
        state, steps = None, []
        for row in tokens:
            logits, state = self.predict(row[None], state)
            steps.append(logits)
        return self.predict(tokens, None)[0].log_softmax(2), torch.cat(steps).log_softmax(2)


@dataclass
class RecurrentSteps(StepScorer):
    """Its tokens are [hypotheses, 1], or [hypotheses, 2] for `decode.relevance`. The second column
    is then scored given its current line alone, in the same pass through the network."""

    model: CharRnn
    state: Tensor

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        state = self.state[parents.flatten()]
        if tokens.shape[1] == 2:
            ends_line = tokens[:, 1] == self.model.vocabulary.newline
            state[1::2].masked_fill_(ends_line.view(-1, *[1] * (state.ndim - 1)), 0)
        logits, self.state = self.model.predict(tokens.view(1, -1), state)
        return logits.log_softmax(dim=2).view(*tokens.shape, -1)
