"""Sentences without their padding. Only attention needs it, so nothing else computes on it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqmill.data.text.bpe import END


def split_heads(padded: Tensor, heads: int, size: int) -> tuple[Tensor, ...]:
    """[B, L, n * H * E] -> n views [B, H, L, E], for H heads of size E."""
    return tuple(part.transpose(1, 2) for part in padded.unflatten(2, (-1, heads, size)).unbind(2))


class Sentences(NamedTuple):
    """B sentences of at most L tokens, and N tokens in all."""

    tokens: Tensor  # [N]
    positions: Tensor  # [N], within the sentence
    slots: Tensor  # [N], within the flattened [B, L]
    mask: Tensor  # [B, L], true for real tokens
    starts: Tensor  # [B + 1], the number of tokens before each sentence, and N

    @classmethod
    def of(cls, sentences: Sequence[np.ndarray]) -> "Sentences":
        lengths = np.array([len(sentence) for sentence in sentences])
        mask = np.arange(lengths.max()) < lengths[:, None]
        slots = np.flatnonzero(mask)
        tokens = np.concatenate(sentences, dtype=np.int64)
        starts = np.append(0, lengths.cumsum()).astype(np.int32)
        return cls(*map(torch.from_numpy, (tokens, slots % mask.shape[1], slots, mask, starts)))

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

    def to_heads(self, projected: Tensor, heads: int, size: int) -> tuple[Tensor, ...]:
        """[N, n * H * E] -> n times [B, H, L, E], with zeros for padding."""
        if not projected.is_cpu:  # A GPU's attention reads views.
            return split_heads(self.pad(projected), heads, size)
        parts = projected.shape[1] // (heads * size)
        to_padded, to_packed = _moves(self.slots, self.mask.shape, parts, heads)
        padded = _MoveRows.apply(projected.reshape(-1, size), to_padded, to_packed)
        shape = (len(self.mask), heads, -1, size)
        return (padded.view(shape),) if parts == 1 else padded.view(parts, *shape).unbind()

    def from_heads(self, attended: Tensor) -> Tensor:
        """[B, H, L, E] -> [N, H * E]."""
        if not attended.is_cpu:
            return self.pack(attended.transpose(1, 2).flatten(2))
        _, heads, _, size = attended.shape
        to_padded, to_packed = _moves(self.slots, self.mask.shape, 1, heads)
        packed = _MoveRows.apply(attended.reshape(-1, size), to_packed, to_padded)
        return packed.view(-1, heads * size)

    def attention_bias(self, dtype: torch.dtype) -> Tensor:
        """[B, 1, 1, L]: added to attention scores, it hides the padding."""
        return self.mask.to(dtype).log()[:, None, None]


class PaddedFrames(NamedTuple):
    """The layout of B sequences that keep their padding, so N = B * L. Dropping it would take the
    lengths to the host, and batches of speech have little."""

    mask: Tensor  # [B, L], true for real frames

    @classmethod
    def of(cls, lengths: Tensor, longest: int) -> "PaddedFrames":
        return cls(torch.arange(longest, device=lengths.device) < lengths[:, None])

    def pad(self, values: Tensor) -> Tensor:
        return values.unflatten(0, self.mask.shape)

    def to_heads(self, projected: Tensor, heads: int, size: int) -> tuple[Tensor, ...]:
        return split_heads(self.pad(projected), heads, size)

    def from_heads(self, attended: Tensor) -> Tensor:
        return attended.transpose(1, 2).flatten(2).flatten(0, 1)

    def attention_bias(self, dtype: torch.dtype) -> Tensor:
        return self.mask.to(dtype).log()[:, None, None]


class _Move(NamedTuple):
    origins: Tensor
    """For each row of the result, the row that it copies."""
    padding: Tensor | None = None
    """The rows of the result that are zero instead."""

    def of(self, rows: Tensor) -> Tensor:
        moved = rows.index_select(0, self.origins)
        return moved if self.padding is None else moved.index_fill_(0, self.padding, 0)


@lru_cache(maxsize=8)  # All layers ask for the same few.
def _moves(slots: Tensor, shape: torch.Size, parts: int, heads: int) -> tuple[_Move, _Move]:
    """From rows in the order [N, parts, H] to rows in the order [parts, B, H, L], and back.

    On a CPU, this pads and transposes in one pass over memory instead of three.
    """
    count, length = shape
    first_head = (slots + slots // length * (heads - 1) * length).numpy()  # [N]
    offsets = np.arange(parts)[:, None] * count * heads + np.arange(heads)  # [parts, H]
    places = (first_head[:, None] + offsets.ravel() * length).ravel()
    origins = np.full(parts * count * heads * length, -1)
    origins[places] = np.arange(len(places))
    padding = torch.from_numpy(np.flatnonzero(origins < 0))
    return _Move(torch.from_numpy(origins.clip(0)), padding), _Move(torch.from_numpy(places))


class _MoveRows(torch.autograd.Function):
    """No row is used twice, so the gradient only moves back, which is faster than summing."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: _Move, back: _Move) -> Tensor:
        ctx.back = back
        return there.of(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.back.of(gradient), None, None
