"""Kaldi's max-change: a limit on how far one update moves each component, and the whole model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn

from seqmill.training.parallel import Shards
from seqmill.training.patterns import module_of, values_by_name
from seqmill.training.settings import MaxChangeSettings


class MaxChange:
    """A component is a module with parameters of its own, such as a weight and its bias."""

    def __init__(
        self, parameters: Mapping[str, nn.Parameter], settings: MaxChangeSettings, shards: Shards
    ) -> None:
        self._shards = shards
        components = list(dict.fromkeys(map(module_of, parameters)))
        limits = values_by_name(settings.components, components, "train.max_change.components")
        self._weights = [parameter.detach() for parameter in parameters.values()]
        device = self._weights[0].device
        owners = [components.index(module_of(name)) for name in parameters]
        self._owners = torch.tensor(owners, device=device)
        self._limits = torch.tensor([limits.get(c, torch.inf) for c in components], device=device)
        self._total = settings.total or torch.inf

    @contextmanager
    def limiting(self) -> Iterator[None]:
        """Scale back whatever the block does to the weights."""
        before = list(map(torch.empty_like, self._weights))
        torch._foreach_copy_(before, self._weights)
        yield
        changes = torch._foreach_sub(self._weights, before)
        squares = self._shards.joined_norms(torch.stack(torch._foreach_norm(changes))).square()
        norms = torch.zeros_like(self._limits).index_add_(0, self._owners, squares).sqrt()
        scales = (self._limits / norms).clamp(max=1)  # [components]
        scales *= (self._total / (scales * norms).norm()).clamp(max=1)
        torch._foreach_mul_(changes, (1 - scales[self._owners]).unbind())
        torch._foreach_sub_(self._weights, changes)
