"""The ordinary output layer, fused with its loss so that no [tokens, vocabulary] array exists."""

from typing import Any

import torch
from torch import Tensor, nn

# Logits per chunk: few enough for a CPU's cache, or enough to fill a GPU.
CPU_CHUNK, GPU_CHUNK = 2**21, 2**27


def rows_per_chunk(table: Tensor) -> int:
    return max(64, (CPU_CHUNK if table.is_cpu else GPU_CHUNK) // len(table))


def at_least_float32(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def plain_cross_entropy(states: Tensor, table: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """The reference for `fused_cross_entropy`."""
    logits = states @ table.T
    return nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)


def fused_cross_entropy(
    states: Tensor, table: Tensor, labels: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The summed loss with label smoothing, and, with no gradient, without it.

    `states` is [N, D], `table` is [V, D] and `labels` is [N].
    """
    return _FusedCrossEntropy.apply(states, table, labels, smoothing, torch.is_grad_enabled())


class _FusedCrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradient at once, while its logits are still in the cache."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, table: Tensor, labels: Tensor, smoothing: float, training: bool
    ) -> tuple[Tensor, Tensor]:
        to_states, to_table = torch.empty_like(states), torch.zeros_like(table)
        of_labels, of_all = table.new_zeros(()), table.new_zeros(())
        step = rows_per_chunk(table)
        for start in range(0, len(states), step):
            chunk, wanted = states[start : start + step], labels[start : start + step, None]
            scores = at_least_float32(chunk @ table.T)  # [rows, V]
            torch.log_softmax(scores, 1, out=scores)
            of_labels -= scores.gather(1, wanted).sum()
            of_all -= scores.sum() / len(table)
            if training:
                # The gradient of the logits is the probabilities less the smoothed labels.
                scores.exp_().sub_(smoothing / len(table))
                scores.scatter_add_(1, wanted, scores.new_full(wanted.shape, smoothing - 1))
                to_states[start : start + step] = scores @ table
                to_table += scores.T @ chunk
        ctx.save_for_backward(to_states, to_table)
        ctx.mark_non_differentiable(of_labels)
        return torch.lerp(of_labels, of_all, smoothing), of_labels

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        to_states, to_table = ctx.saved_tensors
        return gradient * to_states, gradient * to_table, None, None, None
