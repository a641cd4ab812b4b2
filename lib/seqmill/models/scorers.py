"""What a search asks of a trained model. An `Ensemble` answers the same for several.

Shapes: S inputs with K hypotheses each, so S * K rows, of which N are computed; V tokens.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from seqmill.data.dataset import Example
from seqmill.models.layers.packing import split_heads


class Scorer(Protocol):
    """A model has those of these methods that its search calls."""

    def frame_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """For each example, CTC's log probabilities [frames, units + 1], with the blank last."""

    def graph_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """For each example, what graph search takes for log likelihoods: [frames, outputs]."""

    def joiner(self, examples: Sequence[Example]) -> "Joiner":
        """Start on a transducer's outputs for these inputs."""

    def class_probabilities(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """For each example, [nodes, classes]."""

    def token_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """For each example, the log probability of each of its `tokens` that is predicted."""

    def step_scorer(self, examples: Sequence[Example], **options: Any) -> "StepScorer":
        """Start on the outputs for these inputs."""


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

    def of(self, by_sentence: Tensor) -> Tensor:
        """Changes `by_sentence` [S, ...] in place, and returns its remaining part."""
        if len(self.gaps):
            by_sentence[self.gaps] = by_sentence[self.movers]
        return by_sentence[: self.sentences]


class Rows(NamedTuple):
    """Which hypotheses a step computes. As a layout, it makes those of a sentence the K queries
    of one attention."""

    shape: tuple[int, ...]  # (S, K)
    chosen: Tensor | None = None  # [N], or all rows
    places: Tensor | None = None  # [S * K], each row's place among the chosen, or any place

    @classmethod
    def unfinished(cls, finished: Tensor) -> "Rows":
        """On a GPU this is all rows, as picking some would be a host sync."""
        if not finished.is_cpu or not finished.any():
            return cls(finished.shape)
        is_open = ~finished.flatten()
        return cls(finished.shape, is_open.nonzero()[:, 0], (is_open.cumsum(0) - 1).clamp_(min=0))

    def pack(self, values: Tensor) -> Tensor:
        """[S, K, ...] -> [N, ...]."""
        values = values.flatten(0, 1)
        return values if self.chosen is None else values.index_select(0, self.chosen)

    def pad(self, values: Tensor) -> Tensor:
        """[N, ...] -> [S, K, ...]. The rows that were left out repeat others."""
        values = values if self.places is None else values.index_select(0, self.places)
        return values.unflatten(0, self.shape)

    def to_heads(self, projected: Tensor, heads: int, size: int) -> tuple[Tensor, ...]:
        return split_heads(self.pad(projected), heads, size)

    def from_heads(self, attended: Tensor) -> Tensor:
        return self.pack(attended.transpose(1, 2).flatten(2))


class StepScorer(ABC):
    """Scores the next token of each hypothesis, and keeps what it needs of the earlier ones."""

    blocks: Tensor | None = None
    """[S, K, blocks], if the last step scored only a `Shortlist` of the tokens."""

    @abstractmethod
    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        """[S, K, V]: the log probabilities of what follows `tokens` [S, K].

        `parents` [S, K] are the rows of the previous step that the tokens continue. At the first
        step they are the inputs' places. Rows outside `rows` may get any scores.
        """

    def keep(self, remaining: Remaining) -> None:  # noqa: B027
        """Go on with these inputs only. The next `parents` still count the rows as they were."""

    def is_spoilt(self) -> bool:
        """Whether the search must be repeated with the option `is_careful`."""
        return False


class CombinedSteps(StepScorer):
    """The base of step scorers over step scorers."""

    def __init__(self, scorers: Sequence[StepScorer]) -> None:
        self.scorers = scorers

    @abstractmethod
    def combine(self, scores: list[Tensor]) -> Tensor: ...

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        return self.combine([scorer.step(tokens, parents, rows) for scorer in self.scorers])

    def keep(self, remaining: Remaining) -> None:
        for scorer in self.scorers:
            scorer.keep(remaining)

    def is_spoilt(self) -> bool:
        return any(scorer.is_spoilt() for scorer in self.scorers)


class Joiner(ABC):
    """Scores a transducer's next symbol."""

    frames: list[int]
    """How many each input has."""
    context: int
    """How many labels the scores depend on. Before the first stand blanks."""

    @abstractmethod
    def scores(self, inputs: Tensor, frames: Tensor, contexts: Tensor) -> Tensor:
        """[N, units + 1]: log probabilities with the blank last, for N hypotheses, given each one's
        input [N], frame [N] and last labels [N, context]."""
