"""Muon (Jordan and others, 2024): momentum, orthogonalised by Newton-Schulz iteration.

The update is that of `torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`. That class takes
only two-dimensional parameters, and always iterates in bfloat16, which most CPUs must emulate.
"""

import math
from collections import defaultdict
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from seqmill.models.model import Model
from seqmill.training.parallel import Shards

NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ADAMW_UPDATE_RMS = 0.2
"""Updates are scaled to AdamW's usual root mean square, so that both can share a learning rate."""
MOST_VALUES_IN_A_BATCH = 2**24

Shapes = dict[Tensor, tuple[int, int]]
"""For each parameter, the rows and columns of the matrices that it consists of."""


def hidden_matrices(model: nn.Module) -> Shapes:
    """The parameters that Muon trains.

    A convolution is one matrix with a row for each filter. Any other parameter with more than two
    dimensions is a stack of matrices, such as one for each direction of a recurrent layer.
    """
    patterns = getattr(model, "not_hidden", Model.not_hidden)
    shapes: Shapes = {}
    others = set()
    for name, parameter in model.named_parameters(remove_duplicate=False):
        owner = model.get_submodule(name.rpartition(".")[0])
        if (
            parameter.ndim < 2
            or isinstance(owner, nn.Embedding | nn.EmbeddingBag)
            or any(fnmatchcase(name, pattern) for pattern in patterns)
        ):
            others.add(parameter)
        elif isinstance(owner, nn.Conv1d | nn.Conv2d | nn.Conv3d):
            shapes[parameter] = (len(parameter), parameter.numel() // len(parameter))
        else:
            shapes[parameter] = (parameter.shape[-2], parameter.shape[-1])
    # A tied parameter has several names, and one that is not hidden decides.
    return {each: shape for each, shape in shapes.items() if each not in others}


def orthogonalize(matrices: Tensor) -> Tensor:
    """[count, rows, columns]: the same singular vectors, with singular values of about 1."""
    if matrices.shape[1] > matrices.shape[2]:  # The transpose has the smaller Gram matrix.
        return orthogonalize(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT  # [count, rows, rows]
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices


class Muon(torch.optim.Optimizer):
    """Each group has its `lr` and `weight_decay`. The iteration computes in `dtype`."""

    found_inf: Tensor | None = None
    """As for torch's fused optimizers: if it is 1, a step changes nothing."""

    def __init__(
        self,
        groups: list[dict[str, Any]],
        shapes: Shapes,
        momentum: float,
        dtype: torch.dtype,
        shards: Shards,
    ) -> None:
        super().__init__(groups, {})
        self._shapes, self._momentum, self._dtype, self._shards = shapes, momentum, dtype, shards

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    by_shape[self._shapes[parameter]].append(parameter)
            for shape, parameters in by_shape.items():
                count = max(1, MOST_VALUES_IN_A_BATCH // math.prod(shape))
                for start in range(0, len(parameters), count):
                    self._update(parameters[start : start + count], group)

    def _update(self, parameters: list[Any], group: dict[str, Any]) -> None:
        """Update parameters whose matrices have one shape."""
        shape, rate = self._shapes[parameters[0]], group["lr"]
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in parameters]
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        kept: Any = 1 - rate * group["weight_decay"]
        if self.found_inf is not None:
            is_skipped = self.found_inf.bool()
            gradients = [m.where(is_skipped, g) for m, g in zip(momenta, gradients, strict=True)]
            kept = torch.where(is_skipped, 1.0, kept)
        torch._foreach_lerp_(momenta, gradients, 1 - self._momentum)
        shares = torch._foreach_lerp(gradients, momenta, self._momentum)  # Nesterov's
        directions = list(map(self._shards.joined, shares, parameters))

        stacks = [direction.reshape(-1, *shape) for direction in directions]
        orthogonal = orthogonalize(torch.cat(stacks).to(self._dtype))  # [matrices, rows, columns]
        if self.found_inf is not None:
            orthogonal = orthogonal.masked_fill(is_skipped, 0)
        parts = orthogonal.to(parameters[0].dtype).contiguous().split([len(s) for s in stacks])
        whole = [part.view_as(each) for part, each in zip(parts, directions, strict=True)]
        updates = list(map(self._shards.divided, whole, parameters))
        if group["weight_decay"]:
            torch._foreach_mul_(parameters, kept)
        # An orthogonal matrix has a root mean square of 1 / sqrt(its longer side).
        scale = ADAMW_UPDATE_RMS * math.sqrt(max(shape))
        torch._foreach_add_(parameters, updates, alpha=-rate * scale)
