"""From summed gradients to new weights."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from seqmill.models.hardware.devices import half_type
from seqmill.training.max_change import MaxChange
from seqmill.training.muon import Muon, hidden_matrices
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
        self._rules = _build_rules(model, named, settings, device)
        scales = values_by_name(settings.gradient_scale, named, "train.gradient_scale")
        self._gradient_scales = [scales.get(name, 1.0) for name in named]
        has_limits = settings.max_change.total or settings.max_change.components
        self._limit = MaxChange(named, settings.max_change).limiting if has_limits else nullcontext
        # Losses are sums over thousands of tokens, so they need little more scale.
        self._scaler = torch.amp.GradScaler(device.type, init_scale=16.0, enabled=float16)
        self._scaler.scale(torch.zeros((), device=device))  # It sets itself up on first use.

    def clear(self) -> None:
        for rule in self._rules.values():
            rule.zero_grad()

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def step(self, rate: float, loss: float, weight: float) -> float | None:
        """Update the weights and return the gradient's norm, or None if it was not finite."""
        settings = self._settings
        for rule in self._rules.values():
            self._scaler.unscale_(rule)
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
            with self._limit(), torch.sparse.check_sparse_tensor_invariants(False):
                for rule in self._rules.values():
                    for group in rule.param_groups:
                        group["lr"] = rate * group["rate_scale"]
                    rule.step()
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
            f"{prefix}{index}/{name}": tensor
            for prefix, rule in self._rules.items()
            for index, moments in rule.state_dict()["state"].items()
            for name, tensor in moments.items()
        }
        return tensors, self._scaler.state_dict()

    def restore(self, tensors: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        for prefix, rule in self._rules.items():
            moments: dict[int, dict[str, Tensor]] = {}
            for key, tensor in tensors.items():
                if found := re.fullmatch(rf"{prefix}(\d+)/(.+)", key):
                    moments.setdefault(int(found[1]), {})[found[2]] = tensor.clone()
            rule.load_state_dict({**rule.state_dict(), "state": moments})
        if scaler:
            self._scaler.load_state_dict(scaler)


def _build_rules(
    model: nn.Module,
    named: Mapping[str, nn.Parameter],
    settings: TrainSettings,
    device: torch.device,
) -> dict[str, torch.optim.Optimizer]:
    """The optimizers that share the parameters, by the prefix of their tensors in a checkpoint."""
    rate_scales = values_by_name(settings.rate_scale, named, "train.rate_scale")
    shapes = hidden_matrices(model) if settings.optimizer == "muon" else {}
    rules: dict[str, torch.optim.Optimizer] = {}
    if others := {name: each for name, each in named.items() if each not in shapes}:
        rules[""] = _adam_or_adagrad(_groups(others, rate_scales, settings), settings)
    if hidden := {name: each for name, each in named.items() if each in shapes}:
        # float16 has too small a range for the iteration.
        in_bfloat16 = half_type(device, settings.mixed_precision) is torch.bfloat16
        dtype = torch.bfloat16 if in_bfloat16 else torch.float32
        groups = _groups(hidden, rate_scales, settings)
        rules["muon-"] = Muon(groups, shapes, settings.momentum, dtype)
    return rules


def _groups(
    named: Mapping[str, nn.Parameter], rate_scales: Mapping[str, float], settings: TrainSettings
) -> list[dict[str, Any]]:
    alike = defaultdict(list)
    for name, parameter in named.items():
        alike[parameter.ndim <= 1, rate_scales.get(name, 1.0)].append(parameter)
    return [
        {
            "params": alike[is_vector, scale],
            "weight_decay": 0.0 if is_vector else settings.weight_decay,
            "rate_scale": scale,
        }
        for is_vector, scale in sorted(alike)
    ]


def _adam_or_adagrad(
    groups: list[dict[str, Any]], settings: TrainSettings
) -> torch.optim.Optimizer:
    if settings.optimizer == "adagrad":
        start = settings.initial_accumulator
        return torch.optim.Adagrad(groups, initial_accumulator_value=start, eps=0)
    rule = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.AdamW
    return rule(groups, settings.learning_rate, settings.betas, settings.epsilon, fused=True)
