"""The transducer's output layer on every pair of a frame and a label position, which is a cell.

The loss needs only two of each cell's probabilities. So the logits are computed for a few frames at
a time, and again in the backward pass. They share one buffer, because the C library may fail to
reuse the memory of thousands of such arrays.

Shapes: B utterances of T frames and U labels; J the joiner's width; V units.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from seqmill.models.hardware.devices import (
    at_least_float32,
    in_autocast_type,
    is_gpu,
    without_autocast,
)

NUMBERS_ON_CPU, NUMBERS_ON_GPU = 2**21, 2**26
"""About so many logits exist at a time."""


def cell_scores(frames: Tensor, predicted: Tensor, output: nn.Linear, wanted: Tensor) -> Tensor:
    """[B, T, U + 1, 2]: the log probabilities of the outputs `wanted` [B, U + 1, 2], given
    `frames` [B, T, J] and `predicted` [B, U + 1, J]."""
    weight = in_autocast_type(output.weight)
    inputs = (each.to(weight.dtype) for each in (frames, predicted, weight, output.bias))
    with without_autocast(frames.device):
        return _CellScores.apply(*inputs, wanted[:, None].expand(-1, frames.shape[1], -1, -1))


def _tiles(
    frames: Tensor, predicted: Tensor, weight: Tensor, bias: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Some frames, with their cells' hidden states and logits. The next tile overwrites those."""
    budget = NUMBERS_ON_GPU if is_gpu(frames) else NUMBERS_ON_CPU
    cells = predicted.shape[0] * predicted.shape[1]
    count = min(frames.shape[1], max(1, budget // (cells * max(weight.shape))))
    buffer = weight.new_empty(count * cells, len(weight))
    for first in range(0, frames.shape[1], count):
        times = slice(first, first + count)
        hidden = (frames[:, times, None] + predicted[:, None]).tanh_()
        rows = hidden.flatten(0, 2)
        logits = torch.addmm(bias, rows, weight.T, out=buffer[: len(rows)])
        yield times, hidden, at_least_float32(logits).unflatten(0, hidden.shape[:3])


class _CellScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Tensor) -> Tensor:
        *inputs, wanted = given
        scores = at_least_float32(inputs[0].new_empty(wanted.shape))
        normalisers = torch.empty_like(scores[..., :1])
        for times, _, logits in _tiles(*inputs):
            scores[:, times] = logits.gather(3, wanted[:, times])
            peak = logits.amax(3, keepdim=True)
            normalisers[:, times] = logits.sub_(peak).exp_().sum(3, keepdim=True).log_() + peak
        ctx.save_for_backward(*given, normalisers)
        return scores - normalisers

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, wanted, normalisers = ctx.saved_tensors
        weight, totals = inputs[2], -gradient.sum(3, keepdim=True)
        sums = [torch.zeros_like(each, dtype=gradient.dtype) for each in inputs]
        to_frames, to_predicted, to_weight, to_bias = sums
        for times, hidden, logits in _tiles(*inputs):
            logits.sub_(normalisers[:, times]).exp_().mul_(totals[:, times])
            logits.scatter_add_(3, wanted[:, times], gradient[:, times])
            to_logits = logits.flatten(0, 2).to(weight.dtype)
            to_weight += to_logits.T @ hidden.flatten(0, 2)
            to_bias += to_logits.sum(0)
            to_hidden = (to_logits @ weight).view_as(hidden).mul_(1 - hidden.square())
            to_frames[:, times] = to_hidden.sum(2)
            to_predicted += to_hidden.sum(1)
        return *sums, None
