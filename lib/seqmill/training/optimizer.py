"""From summed gradients to new weights."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from seqmill.training.max_change import MaxChange
from seqmill.training.patterns import values_by_name
from seqmill.training.settings import TrainSettings


class Optimizer:
    """The update rule, with loss scaling for float16, averaging, clipping and max-change."""

    def __init__(
        self, model: nn.Module, settings: TrainSettings, device: torch.device, float16: bool
    ) -> None:
        self._settings = settings
        named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.parameters = list(named.values())
        self._rule = _build_rule(named, settings)
        scales = values_by_name(settings.gradient_scale, named, "train.gradient_scale")
        self._gradient_scales = [scales.get(name, 1.0) for name in named]
        has_limits = settings.max_change.total or settings.max_change.components
        self._limit = MaxChange(named, settings.max_change).limiting if has_limits else nullcontext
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
        gradients = self._gradients()
        scale = 1 / weight if settings.reduction == "mean" and weight else 1.0
        norm = float(nn.utils.get_total_norm(gradients, foreach=True)) * scale
        finite = math.isfinite(norm) and math.isfinite(loss)
        if finite:
            if settings.clip_norm and norm > settings.clip_norm:
                scale *= settings.clip_norm / norm
            if scale != 1:
                torch._foreach_mul_(gradients, scale)
            if settings.clip_value:
                torch._foreach_clamp_min_(gradients, -settings.clip_value)
                torch._foreach_clamp_max_(gradients, settings.clip_value)
            for group in self._rule.param_groups:
                group["lr"] = rate * group["rate_scale"]
            with self._limit(), torch.sparse.check_sparse_tensor_invariants(False):
                self._rule.step()
        self._scaler.update()
        return norm if finite else None

    def _gradients(self) -> list[Tensor]:
        """Scaled, and open to change in place. Of a sparse one, the rows that occur, once each."""
        # Adam and weight decay also move the rows that do not occur.
        is_local = self._settings.optimizer == "adagrad" and not self._settings.weight_decay
        gradients = []
        for parameter, scale in zip(self.parameters, self._gradient_scales, strict=True):
            if (gradient := parameter.grad) is None:
                continue
            if gradient.is_sparse:
                parameter.grad = gradient = gradient.coalesce() if is_local else gradient.to_dense()
            values = gradient.values() if gradient.is_sparse else gradient
            gradients.append(values if scale == 1 else values.mul_(scale))
        return gradients

    @torch.no_grad()
    def shrink(self, factor: float) -> None:
        torch._foreach_mul_(tuple(self.parameters), factor)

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


def _build_rule(
    named: Mapping[str, nn.Parameter], settings: TrainSettings
) -> torch.optim.Optimizer:
    rate_scales = values_by_name(settings.rate_scale, named, "train.rate_scale")
    alike = defaultdict(list)
    for name, parameter in named.items():
        alike[parameter.ndim <= 1, rate_scales.get(name, 1.0)].append(parameter)
    groups = [
        {
            "params": alike[is_vector, scale],
            "weight_decay": 0.0 if is_vector else settings.weight_decay,
            "rate_scale": scale,
        }
        for is_vector, scale in sorted(alike)
    ]
    if settings.optimizer == "adagrad":
        start = settings.initial_accumulator
        return torch.optim.Adagrad(groups, initial_accumulator_value=start, eps=0)
    rule = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return rule(groups, settings.learning_rate, settings.betas, settings.epsilon, fused=True)
