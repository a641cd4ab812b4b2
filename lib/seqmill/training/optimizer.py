"""From summed gradients to new weights."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from seqmill.training.settings import TrainSettings


class Optimizer:
    """The update rule, with loss scaling for float16, averaging and clipping."""

    def __init__(
        self, model: nn.Module, settings: TrainSettings, device: torch.device, float16: bool
    ) -> None:
        self._settings = settings
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._rule = _build_rule(self.parameters, settings)
        # Losses are sums over thousands of tokens, so they need little more scale.
        self._scaler = torch.amp.GradScaler(device.type, init_scale=16.0, enabled=float16)
        self._scaler.scale(torch.zeros((), device=device))  # It sets itself up on first use.

    def clear(self) -> None:
        self._rule.zero_grad()

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def step(self, rate: float, loss: float, weight: float) -> float | None:
        """Update the weights and return the gradient's norm, or None if it was not finite."""
        settings = self._settings
        self._scaler.unscale_(self._rule)
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        scale = 1 / weight if settings.reduction == "mean" and weight else 1.0
        norm = float(nn.utils.get_total_norm(gradients, foreach=True)) * scale
        finite = math.isfinite(norm) and math.isfinite(loss)
        if finite:
            if settings.clip_norm and norm > settings.clip_norm:
                scale *= settings.clip_norm / norm
            torch._foreach_mul_(gradients, scale)
            if settings.clip_value:
                nn.utils.clip_grad_value_(self.parameters, settings.clip_value, foreach=True)
            for group in self._rule.param_groups:
                group["lr"] = rate
            self._rule.step()
        self._scaler.update()
        return norm if finite else None

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Tensors by name, and plain data."""
        tensors = {
            f"{index}/{name}": tensor
            for index, moments in self._rule.state_dict()["state"].items()
            for name, tensor in moments.items()
        }
        return tensors, self._scaler.state_dict()

    def restore(self, tensors: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = tensor.clone()
        self._rule.load_state_dict({**self._rule.state_dict(), "state": moments})
        if scaler:
            self._scaler.load_state_dict(scaler)


def _build_rule(parameters: list[nn.Parameter], settings: TrainSettings) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    rule = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return rule(groups, settings.learning_rate, settings.betas, settings.epsilon, fused=True)
