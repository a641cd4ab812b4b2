"""The ordinary output layer, fused with its loss so that no [tokens, vocabulary] array exists."""

from typing import Any

import torch
from torch import Tensor, nn

# Logits per chunk: few enough for a CPU's cache, or enough to fill a GPU.
CPU_CHUNK, GPU_CHUNK = 2**22, 2**27


def rows_per_chunk(table: Tensor) -> int:
    return max(64, (CPU_CHUNK if table.is_cpu else GPU_CHUNK) // len(table))


def at_least_float32(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def in_autocast_type(weights: Tensor) -> Tensor:
    """Cast once what autocast would cast again for every product."""
    device = weights.device.type
    is_cast = torch.is_autocast_enabled(device) and weights.dtype != torch.float64
    return weights.to(torch.get_autocast_dtype(device)) if is_cast else weights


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
        of_labels, log_z = table.new_zeros(()), table.new_zeros(())
        words = in_autocast_type(table)
        count = -(-len(states) // rows_per_chunk(table))
        chunks = (rows.chunk(count) for rows in (states.to(words), labels[:, None], to_states))
        for chunk, wanted, to_chunk in zip(*chunks, strict=True):
            scores = at_least_float32(chunk @ words.T)  # [rows, V]
            logits_of_labels = scores.gather(1, wanted)
            log_probabilities = torch.log_softmax(scores, 1, out=scores).gather(1, wanted)
            of_labels -= log_probabilities.sum()
            log_z += (logits_of_labels - log_probabilities).sum()
            if training:
                # The gradient of the logits is the probabilities less the smoothed labels.
                scores.exp_().scatter_add_(1, wanted, scores.new_full(wanted.shape, smoothing - 1))
                to_logits = scores.to(words.dtype)
                to_chunk.copy_(to_logits @ words)
                to_table += to_logits.T @ chunk
        # Smoothing treats all words alike, so its share needs only sums, and no further logits.
        mean_word, all_states = table.mean(0), states.sum(0)
        of_all = log_z - (all_states * mean_word).sum()
        if training and smoothing:
            to_states.sub_(mean_word, alpha=smoothing)
            to_table.sub_(all_states, alpha=smoothing / len(table))
        ctx.save_for_backward(to_states, to_table)
        ctx.mark_non_differentiable(of_labels)
        return torch.lerp(of_labels, of_all, smoothing), of_labels

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        to_states, to_table = ctx.saved_tensors
        return gradient * to_states, gradient * to_table, None, None, None
