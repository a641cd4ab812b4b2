"""Loss scaling, which keeps float16's small gradients from becoming zero.

The rule is that of torch's GradScaler. That class judges overflow by one process's gradients, and
so cannot serve a sharded training.
"""

from typing import Any

import torch
from torch import Tensor

FIRST_SCALE = 16.0
"""Losses are sums over thousands of tokens, so they need little more scale."""
UPDATES_TO_GROW = 2000


class LossScale:
    def __init__(self, device: torch.device) -> None:
        self.value = torch.full((), FIRST_SCALE, device=device)
        self._finite_in_a_row = torch.zeros((), dtype=torch.int32, device=device)

    def adapt(self, is_finite: Tensor) -> None:
        """Halve the scale after an overflow, and double it after many updates without one."""
        count = (self._finite_in_a_row + 1) * is_finite
        self.value = self.value * torch.where(is_finite, 1.0 + (count == UPDATES_TO_GROW), 0.5)
        self._finite_in_a_row = count % UPDATES_TO_GROW

    def state(self) -> dict[str, Any]:
        return {"scale": float(self.value), "_growth_tracker": int(self._finite_in_a_row)}

    def restore(self, state: dict[str, Any]) -> None:
        self.value.fill_(state["scale"])
        self._finite_in_a_row.fill_(state["_growth_tracker"])
