"""Dropout sites, and the schedule's hold on them."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.models.layers.dropout_schedule import dropout_proportions, rule_of_each_site

LEVELS = 2**16
MANY_DRAWS = 2**15


class Site(Protocol):
    """What a schedule sets."""

    proportion: float


def _random_bits(count: int) -> Tensor:
    """`count` times 64 bits, decided by torch's generator. For many, it only seeds a faster one."""
    if count < MANY_DRAWS:
        return torch.empty(count, dtype=torch.int64).random_(-(2**63), None)
    generator = np.random.SFC64(int(torch.empty((), dtype=torch.int64).random_()))
    return torch.from_numpy(generator.random_raw(count).view(np.int64))


class Dropout(nn.Module):
    """A site whose proportion a schedule may set. Kept values are scaled up in training."""

    def __init__(self, proportion: float) -> None:
        super().__init__()
        self.proportion = proportion

    @property
    def active(self) -> bool:
        return self.training and self.proportion > 0

    def forward(self, values: Tensor) -> Tensor:
        if not self.active:
            return values
        if torch.compiler.is_compiling():  # `dropout` would compile anew for each proportion.
            is_kept = torch.rand_like(values, dtype=torch.float32) >= self.proportion
            return values * is_kept / (1 - self.proportion + 1e-12)
        if values.is_cpu:
            return values * self._mask(values)
        return nn.functional.dropout(values, self.proportion)

    def _mask(self, like: Tensor) -> Tensor:
        # torch's CPU dropout draws one random number per value. One 64-bit draw serves four.
        dropped = round(self.proportion * LEVELS)
        if dropped == LEVELS:
            return torch.zeros_like(like)
        draws = _random_bits((like.numel() + 3) // 4)
        levels = draws.view(torch.int16)[: like.numel()].view(like.shape).to(like.dtype)
        return levels.ge_(dropped - LEVELS // 2).mul_(LEVELS / (LEVELS - dropped))

    def extra_repr(self) -> str:
        return f"proportion={self.proportion}"


def dropout_sites(model: nn.Module) -> dict[str, Site]:
    own = {name: site for name, site in model.named_modules() if isinstance(site, Dropout)}
    return {**own, **getattr(model, "foreign_dropout_sites", dict)()}


class ScheduledDropout:
    """Sets a model's sites by a schedule. Sites that it does not reach keep their proportion."""

    def __init__(self, model: nn.Module, schedule: str) -> None:
        self._schedule = schedule
        self._sites = dropout_sites(model)
        self._rules = rule_of_each_site(schedule, list(self._sites))

    def advance_to(self, fraction: float) -> None:
        proportions = dropout_proportions(self._schedule, fraction)
        for name, rule in self._rules.items():
            self._sites[name].proportion = proportions[rule][1]

    def metrics(self) -> dict[str, float]:
        """The highest proportion in force, and each rule's where there are several."""
        scheduled = [self._sites[name] for name in self._rules] or self._sites.values()
        metrics = {"dropout": max((site.proportion for site in scheduled), default=0.0)}
        if len(set(self._rules.values())) > 1:
            for name, rule in self._rules.items():
                metrics[f"dropout/rule{rule + 1}"] = self._sites[name].proportion
        return metrics
