"""The partitioned multi-layer RNN."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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

    def token_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        texts = [example["tokens"] for example in examples]
        return self._read(texts, self._start(len(texts)))[0]

    def step_scorer(
        self, examples: Sequence[Example], forgets: bool = False, memory: dict | None = None
    ) -> "RecurrentSteps":
        """Continue each example's `tokens`, which are whole lines. A chat keeps a `memory`, so that
        its conversation is read only once."""
        memory = {} if memory is None else memory
        done, state = memory.get(self) or (0, self._start(len(examples)))
        _, state = self._read([example["tokens"][done:] for example in examples], state)
        memory[self] = len(examples[0]["tokens"]), state
        return RecurrentSteps(self, state, forgets)

    def _start(self, rows: int) -> Tensor:
        """With the newline that is still to be read, this state has seen a conversation end."""
        newline = to_device(torch.tensor([[self.vocabulary.newline]]), device_of(self))
        return self.predict(newline, None)[1].repeat_interleave(rows, dim=0)

    def _read(self, texts: list[np.ndarray], state: Tensor) -> tuple[list[np.ndarray], Tensor]:
        """The log probabilities of each text's tokens, and each row's state after its text. It
        needs no padding, and bounded memory.

        A state between lines has yet to read the newline before the next, which predicts its start.
        """
        lengths = np.array([len(text) for text in texts])
        texts = [np.append(self.vocabulary.newline, text).astype(np.int64) for text in texts]
        scores, state, done = list(map(np.zeros, lengths)), state.clone(), 0
        while len(rows := np.flatnonzero(lengths > done)):
            end = min(lengths[rows].min(), done + max(1, TOKENS_PER_PASS // len(rows)))
            window = np.stack([texts[row][done : end + 1] for row in rows], axis=1)
            tokens = torch.from_numpy(window).to(state.device)  # [time + 1, rows]
            logits, state[rows] = self.predict(tokens[:-1], state[rows])
            chosen = logits.log_softmax(dim=-1).gather(-1, tokens[1:, :, None])
            for row, found in zip(rows, chosen[..., 0].T.cpu().numpy(), strict=True):
                scores[row][done:end] = found
            done = end
        return scores, state

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor]:
        tokens = torch.arange(8, device=device_of(self)).view(4, 2)
        state, steps = None, []
        for row in tokens:
            logits, state = self.predict(row[None], state)
            steps.append(logits)
        return self.predict(tokens, None)[0].log_softmax(2), torch.cat(steps).log_softmax(2)


@dataclass
class RecurrentSteps(StepScorer):
    model: CharRnn
    state: Tensor
    forgets: bool
    """Whether it knows the current line alone."""

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        state = self.state[parents.flatten()]
        if self.forgets:
            ends_line = tokens.view(-1, *[1] * (state.ndim - 1)) == self.model.vocabulary.newline
            state.masked_fill_(ends_line, 0)
        logits, self.state = self.model.predict(tokens.view(1, -1), state)
        return logits.log_softmax(dim=2).view(*tokens.shape, -1)
