"""Rotary position embeddings (Su and others, 2021).

Each pair of values in a query or key is a complex number, which is turned by an angle in proportion
to the token's position. The product of a query and a key then depends only on their distance.

Shapes: N tokens, D width, H heads of size E.
"""

import torch
from torch import Tensor

from seqmill.models.hardware.devices import at_least_float32
from seqmill.models.settings.transformer import ModelSettings


def rotations(positions: Tensor, settings: ModelSettings) -> Tensor | None:
    """[N, 3, 1, E / 2]: complex factors for the queries, keys and values at `positions` [N].

    The values' factor is 1, which is cheaper than splitting them off and joining them again.
    """
    if not settings.rotary:
        return None
    size = settings.width // settings.heads
    frequencies = settings.rotary_base ** (
        torch.arange(0, size, 2, device=positions.device) / -size
    )
    angles = positions[:, None] * frequencies
    angles = torch.stack([angles, angles, torch.zeros_like(angles)], dim=1)[:, :, None]
    return torch.polar(torch.ones_like(angles), angles)


def rotate(projected: Tensor, factors: Tensor) -> Tensor:
    """[N, 3 * D]: the queries, keys and values [N, 3 * D], turned by `rotations`."""
    # torch has no complex numbers in bfloat16.
    pairs = at_least_float32(projected).contiguous().unflatten(1, (3, -1, factors.shape[3], 2))
    return torch.view_as_real(torch.view_as_complex(pairs) * factors).flatten(1).to(projected.dtype)
