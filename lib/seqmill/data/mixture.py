"""Several corpora as one. Nothing is copied: each member is read where it lies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from seqmill.data.dataset import Dataset, Example, Windows

Member = TypeVar("Member")


def role_of(role: str, place: int) -> str:
    """The name under which a job reads a member's split: `train`, `train:2` and so on."""
    return f"{role}:{place + 1}" if place else role


def by_member(inputs: Mapping[str, Member], role: str) -> list[Member]:
    """What a job reads under this role, for each member in turn."""
    found: list[Member] = []
    while (numbered := role_of(role, len(found))) in inputs:
        found.append(inputs[numbered])
    return found


class JoinedItems(Generic[Member]):
    """The items of several parsed splits, one split after the other."""

    def __init__(self, splits: Sequence[Any]) -> None:
        self._splits = splits

    def __len__(self) -> int:
        return sum(map(len, self._splits))

    def __iter__(self) -> Iterator[Member]:
        return chain.from_iterable(self._splits)


class JoinedExamples:
    """The examples of several datasets, numbered through."""

    def __init__(self, members: Sequence[Dataset | Windows]) -> None:
        self.members, self.starts = members, np.cumsum([0, *map(len, members)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: int) -> Example:
        member = int(self.starts.searchsorted(index, side="right")) - 1
        return self.members[member][index - int(self.starts[member])]

    def lengths(self, field: str) -> np.ndarray:
        return np.concatenate([member.lengths(field) for member in self.members])


@dataclass(frozen=True)
class Mixture:
    """One split of several corpora, as the trainer is given it."""

    datasets: Mapping[str, Dataset]
    """By the name of the corpus."""
    temperature: float = 1.0
    weights: Sequence[float] | None = None

    def quotas(self, sizes: Sequence[int]) -> list[int]:
        """How many examples of each member make one pass, which is as long as all of them."""
        by_size = (np.array(sizes) / max(sizes)) ** (1 / self.temperature)
        weights = np.array(self.weights) if self.weights else by_size
        quotas = (weights / weights.sum() * sum(sizes)).round()
        return np.maximum(quotas, weights > 0).astype(int).tolist()
