"""The keys and values that search keeps from step to step.

Shapes: S sentences, R hypotheses in all, T steps so far, H heads of size E.
"""

import warnings

import torch
from torch import Tensor, nn

from seqmill.models.layers.attention import softmax_over_keys


class Past:
    """Each self-attention's keys and values of the earlier steps.

    Every step adds one slot for each hypothesis. Slots are never reordered, which would copy the
    whole cache at every step. Instead, each hypothesis has a list of its ancestors' slots.
    """

    def __init__(self) -> None:
        self._slots = 0
        self._stored: dict[nn.Module, Tensor] = {}  # [2, capacity, H, E]
        self._ancestors = torch.empty(0)  # [R, T]
        self._pattern: Tensor | None = None

    def advance(self, parents: Tensor) -> None:
        """Begin a step. `parents` [R] are the rows of the previous step that it continues."""
        first, self._slots = self._slots, self._slots + len(parents)
        own = torch.arange(first, self._slots, device=parents.device)[:, None]
        self._ancestors = torch.cat([self._ancestors[parents], own], 1) if first else own
        self._pattern = None

    def add(self, attention: nn.Module, newest: Tensor) -> None:
        """Store this step's keys and values [R, 2, H, E]."""
        first, stored = self._slots - len(newest), self._stored.get(attention)
        if stored is None or stored.shape[1] < self._slots:
            # Room for as many steps again, and for more at the start.
            larger = newest.new_empty(2, 2 * self._slots + 16 * len(newest), *newest.shape[2:])
            if stored is not None:
                larger[:, :first] = stored[:, :first]
            self._stored[attention] = stored = larger
        stored[:, first : self._slots] = newest.transpose(0, 1)

    def keys_and_values(self, attention: nn.Module) -> tuple[Tensor, ...]:
        """[R, H, T, E] twice: a copy of each hypothesis's own steps, in order."""
        return self._stored[attention][:, self._ancestors].transpose(2, 3).unbind()

    def attend_in_place(self, attention: nn.Module, queries: Tensor) -> Tensor:
        """[R, H, E]: scaled dot-product attention of `queries` [R, H, E], with no such copy.

        It is for the CPU, where copying would take longer than attending.
        """
        _, heads, size = queries.shape
        keys, values = self._stored[attention][:, : self._slots].flatten(1, 2)  # [slots * H, E]
        if self._pattern is None:
            self._pattern = self._which_keys(heads, like=queries)
        # Of the product of all queries with all keys, this computes only the pattern's entries.
        products = torch.sparse.sampled_addmm(
            self._pattern, queries.reshape(-1, size), keys.T, alpha=size**-0.5
        )
        steps = self._ancestors.shape[1]
        weights = softmax_over_keys(products.values().view(-1, steps))  # [R * H, T]
        rows = self._pattern.col_indices().view(-1, steps)
        attended = nn.functional.embedding_bag(rows, values, mode="sum", per_sample_weights=weights)
        return attended.view_as(queries)

    def _which_keys(self, heads: int, like: Tensor) -> Tensor:
        """A sparse [R * H, slots * H] with a zero wherever a query attends to a key."""
        count, steps = self._ancestors.shape
        columns = (self._ancestors[:, None] * heads + torch.arange(heads)[:, None]).flatten()
        with warnings.catch_warnings(action="ignore"):  # torch says that this layout is in beta.
            return torch.sparse_csr_tensor(
                torch.arange(0, len(columns) + 1, steps),
                columns,
                like.new_zeros(len(columns)),
                size=(count * heads, self._slots * heads),
                check_invariants=False,
            )
