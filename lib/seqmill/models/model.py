"""What the trainer asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from seqmill.data.alterations import Alteration
from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.models.layers.dropout import Site

Statistics = dict[str, tuple[Tensor | float, Tensor | float]]


@dataclass
class Loss:
    """Sums, never means: they add up correctly over batches, pieces of batches and devices."""

    total: Tensor
    """The objective, summed over the batch."""
    weight: Tensor | float
    """What `total` is a sum over: real tokens, frames or nodes. Leave a count that is a tensor as
    it is, because turning it into a number is a host sync on a GPU."""
    statistics: Statistics = field(default_factory=dict)
    """Further ratios to report, each as (numerator, denominator)."""
    state: Tensor | None = None
    """[batch, ...]: in a stream, what each row hands to the next batch."""


class Model(nn.Module, ABC):
    """A family's network. It is built as `Model(settings, assets)`, on no particular device.

    Its `Dropout` modules are the sites of dropout schedules, named by their place in the model.
    For a built-in search, it also has the methods of `scorers.Scorer` that the search calls.
    """

    length_fields: ClassVar[tuple[str, ...]]
    """The fields whose longest counts against `batch_tokens`. Orders sort by the first."""
    length_unit: ClassVar[str] = "tokens"
    size_settings: ClassVar[str] = "the sizes in `model`"
    """What to tell a user to lower when the model does not fit in memory."""
    origin_remedy: ClassVar[str] = "A training keeps the sizes of the model that it starts from."
    """What to tell a user when the weights that a training starts from do not fit."""
    not_hidden: ClassVar[tuple[str, ...]] = ("output*", "*embedding*")
    """Patterns of the parameters that `optimizer: muon` leaves to AdamW, as it does all vectors
    and every `nn.Embedding`."""
    merges_batches: ClassVar[bool] = False
    """Whether a GPU may run the accumulated batches of an update as one. Set it if an example's
    loss depends neither on the rest of its batch, as with batch norm, nor on its padding."""
    has_probabilities: bool = True
    """Whether its `graph_scores`, if it has any, are log probabilities."""
    from_assets: frozenset[str] = frozenset()
    """The parameters that were read from an asset when the model was built, and have not been
    loaded over since. While they are frozen, no checkpoint or weights file needs to hold them."""

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        """Masks of the examples that have no loss, by reason. They are left out and counted."""
        return {}

    def advance_to(self, fraction: float) -> None:
        """Called before each update with the share of the training that is done, from 0 to 1."""

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        """A training example as it is seen this time. Draw from `random` alone."""
        return example

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Any:
        """A batch on the CPU: tensors, alone or within tuples, lists and dicts."""

    @abstractmethod
    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        """The loss of a collated batch. `state` is the last `Loss.state` of the same rows."""

    def alterations(self, item: Any) -> set[Alteration]:
        """The ways in which the model cannot read or write this item whole."""
        return set()

    def prompt_as_read(self, item: Any) -> str | None:
        """All that a prompted model reads for this item, for the report to show."""
        return None

    def foreign_dropout_sites(self) -> dict[str, Site]:
        """Further sites for schedules, in layers that another library has built."""
        return {}

    def describe(self) -> list[str]:
        """Lines for the log at the start of training, such as the shapes of layers."""
        return []

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor] | None:
        """For a model that search runs step by step: its log probabilities for some made-up
        input, computed as in training and as in search. They must be equal."""
        return None
