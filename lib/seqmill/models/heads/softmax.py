"""The ordinary output layer, fused with its loss so that no [tokens, vocabulary] array exists."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from seqmill.models.hardware.devices import at_least_float32, in_autocast_type

# Logits per chunk of rows: few enough for a CPU's last cache, or enough to fill a GPU.
CPU_CHUNK, GPU_CHUNK = 2**22, 2**27
# A megabyte of logits for each thread.
ROWS_PER_TILE, WORDS_PER_TILE = 1024, 256


def rows_per_chunk(table: Tensor) -> int:
    return max(64, (CPU_CHUNK if table.is_cpu else GPU_CHUNK) // len(table))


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


class _Sums(NamedTuple):
    """Over all rows. The gradients are those of log Z less `share` times the label's logit."""

    of_labels: Tensor
    """The cross-entropy without smoothing."""
    log_z: Tensor
    to_states: Tensor
    to_table: Tensor


def _by_rows(states: Tensor, table: Tensor, labels: Tensor, share: float, training: bool) -> _Sums:
    """Takes the gradient of each chunk of rows at once, so that its logits need not be kept."""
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
            # The gradient of the logits is the probabilities less the labels' share.
            scores.exp_().scatter_add_(1, wanted, scores.new_full(wanted.shape, -share))
            to_logits = scores.to(words.dtype)
            to_chunk.copy_(to_logits @ words)
            to_table += to_logits.T @ chunk
    return _Sums(of_labels, log_z, to_states, to_table)


def _by_tiles(states: Tensor, table: Tensor, labels: Tensor, share: float) -> _Sums | None:
    """The same for training on a CPU, in tiles of logits that stay in the processor's cache.

    A tile does not know its rows' largest logits, so it cannot subtract them before `exp`. There
    is no result in the rare case that this leaves the range of float32.
    """
    size = WORDS_PER_TILE * torch.get_num_threads()
    tiles = table.split(size)
    transposed = [tile.T.contiguous() for tile in tiles]
    to_states, to_table = torch.zeros_like(states), torch.zeros_like(table)
    z = states.new_zeros(len(states), 1)
    count = -(-len(states) // ROWS_PER_TILE)
    for chunk, z_of_chunk, to_chunk in zip(
        *(rows.chunk(count) for rows in (states, z, to_states)), strict=True
    ):
        exps = []
        for tile, by_column in zip(tiles, transposed, strict=True):
            exps.append((chunk @ by_column).exp_())  # [rows, words]
            z_of_chunk += exps[-1].sum(1, keepdim=True)
            to_chunk.addmm_(exps[-1], tile)
        if not (z_of_chunk.min() > 1e-20 and z_of_chunk.max() < 1e25):
            return None
        # Dividing the states by Z is cheaper than dividing the exponentials.
        scaled = chunk / z_of_chunk
        for exp, to_tile in zip(exps, to_table.split(size), strict=True):
            to_tile.addmm_(exp.T, scaled)
    log_z, words = z.log(), table[labels]
    of_labels = (log_z - (states * words).sum(1, keepdim=True)).sum()
    to_states.div_(z).sub_(words, alpha=share)
    return _Sums(of_labels, log_z.sum(), to_states, to_table.index_add_(0, labels, states * -share))


class _FusedCrossEntropy(torch.autograd.Function):
    """Computes the gradient in the forward pass, while the logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, table: Tensor, labels: Tensor, smoothing: float, training: bool
    ) -> tuple[Tensor, Tensor]:
        arguments = states, table, labels, 1 - smoothing
        has_tiles = training and table.is_cpu and not torch.is_autocast_enabled("cpu")
        sums = (_by_tiles(*arguments) if has_tiles else None) or _by_rows(*arguments, training)
        of_labels, log_z, to_states, to_table = sums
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
