"""Sentences without their padding. Only attention needs it, so nothing else computes on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqmill.text.bpe import END


class Sentences(NamedTuple):
    """B sentences of at most L tokens, and N tokens in all."""

    tokens: Tensor  # [N]
    positions: Tensor  # [N], within the sentence
    slots: Tensor  # [N], within the flattened [B, L]
    mask: Tensor  # [B, L], true for real tokens

    @classmethod
    def of(cls, sentences: Sequence[np.ndarray]) -> "Sentences":
        lengths = np.array([len(sentence) for sentence in sentences])
        mask = np.arange(lengths.max()) < lengths[:, None]
        slots = np.flatnonzero(mask)
        tokens = np.concatenate(sentences, dtype=np.int64)
        return cls(*map(torch.from_numpy, (tokens, slots % mask.shape[1], slots, mask)))

    def delayed(self, steps: int) -> Tensor:
        """[N]: the token `steps` earlier, or END before the sentence's start."""
        return self.tokens.roll(steps).masked_fill(self.positions < steps, END)

    def pad(self, values: Tensor) -> Tensor:
        """[N, ...] -> [B, L, ...], with zeros for padding."""
        if len(values) < self.mask.numel():
            padded = values.new_zeros(self.mask.numel(), *values.shape[1:])
            values = padded.index_copy_(0, self.slots, values)
        return values.unflatten(0, self.mask.shape)

    def pack(self, values: Tensor) -> Tensor:
        """[B, L, ...] -> [N, ...]."""
        values = values.flatten(0, 1)
        return values if len(values) == len(self.slots) else values.index_select(0, self.slots)

    def attention_bias(self, dtype: torch.dtype) -> Tensor:
        """[B, 1, 1, L]: added to attention scores, it hides the padding."""
        return self.mask.to(dtype).log()[:, None, None]
