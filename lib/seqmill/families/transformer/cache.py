"""The keys and values that search keeps from step to step.

Shapes: S sentences with K hypotheses each, T steps so far, H heads of size E.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.networks.devices import to_device


class Remaining(NamedTuple):
    """The sentences with which a search goes on. The last ones move into the places of those that
    have ended, so that most of each cache stays where it is."""

    sentences: int
    gaps: Tensor
    movers: Tensor

    @classmethod
    def after(cls, has_ended: np.ndarray) -> "Remaining":
        count = int((~has_ended).sum())
        gaps = np.flatnonzero(has_ended[:count])
        movers = count + np.flatnonzero(~has_ended[count:])
        return cls(count, torch.from_numpy(gaps), torch.from_numpy(movers))

    def on(self, device: torch.device) -> "Remaining":
        return to_device(self, device)

    def of(self, by_sentence: Tensor) -> Tensor:
        """Changes `by_sentence` [S, ...] in place, and returns its remaining part."""
        if len(self.gaps):
            by_sentence[self.gaps] = by_sentence[self.movers]
        return by_sentence[: self.sentences]


class Past:
    """Each self-attention's keys and values of the earlier steps.

    Every step adds K slots to each sentence. They are never reordered, which would copy the whole
    cache at every step. Instead, each hypothesis has a list of its ancestors' slots.
    """

    def __init__(self) -> None:
        self._slots = 0
        self._stored: dict[nn.Module, tuple[Tensor, Tensor]] = {}  # [S, H, capacity, E] twice
        self._ancestors = torch.empty(0)  # [S, K, T]
        self._bias: Tensor | None = None

    def advance(self, parents: Tensor) -> None:
        """Begin a step. `parents` [S, K] are the rows of the previous step that it continues."""
        first, self._slots = self._slots, self._slots + parents.shape[1]
        own = torch.arange(first, self._slots, device=parents.device).expand_as(parents)[..., None]
        inherited = [self._ancestors.flatten(0, 1)[parents]] if first else []
        self._ancestors, self._bias = torch.cat([*inherited, own], 2), None

    def extend(self, attention: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """From this step's keys and values [S, H, K, E], those of all slots [S, H, slots, E]."""
        first, stored = self._slots - keys.shape[2], self._stored.get(attention)
        if stored is None or stored[0].shape[2] < self._slots:
            larger = _allocate(keys, max(2 * self._slots, 64))
            for new, old in zip(larger, stored or (), strict=False):
                new[:, :, :first] = old[:, :, :first]
            self._stored[attention] = stored = larger
        all_keys, all_values = (each[:, :, : self._slots] for each in stored)
        all_keys[:, :, first:], all_values[:, :, first:] = keys, values
        return all_keys, all_values

    def bias(self, like: Tensor) -> Tensor:
        """[S, 1, K, slots]: added to attention scores, it leaves a hypothesis its ancestors."""
        if self._bias is None:
            hidden = like.new_full((*self._ancestors.shape[:2], self._slots), -torch.inf)
            self._bias = hidden.scatter_(2, self._ancestors, 0)[:, None]
        return self._bias

    def by_hypothesis(self, of_slots: Tensor) -> Tensor:
        """[S, H, slots, E] -> [S * K, H, T, E]: each hypothesis's own steps, in order."""
        sentences = torch.arange(len(of_slots), device=of_slots.device)[:, None, None]
        return of_slots.transpose(1, 2)[sentences, self._ancestors].flatten(0, 1).transpose(1, 2)

    def keep(self, remaining: Remaining) -> None:
        for attention, (keys, values) in self._stored.items():
            self._stored[attention] = remaining.of(keys), remaining.of(values)


def _allocate(like: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
    sentences, heads, _, size = like.shape
    values = like.new_empty(sentences, heads, capacity, size)
    if like.is_cpu:  # See `attention._times_transposed`.
        return like.new_empty(sentences, heads, size, capacity).mT, values
    return torch.empty_like(values), values
