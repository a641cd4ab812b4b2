"""The HMM-factorised output: a mixture of one word distribution per source position.

    p(y | i) = sum_j a(i, j) softmax_y(A[j] + B[i]),   A = W U_enc h,   B = W (U_dec s + U_prev e)

With `hmm.source_word`, A = W (U_enc h + U_word x), where x is the source word's embedding.

The logits of a pair (i, j) are a sum, so all I x J softmax denominators are one matrix product,
Z = exp(B) exp(A)^T, and no array of I x J x V values is needed.

Shapes: S sentences, I target and J source positions, P projected width, V words.
"""

import math
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from seqmill.errors import UserError
from seqmill.models.hardware.devices import at_least_float32, in_autocast_type, without_autocast
from seqmill.models.heads.softmax import ROWS_PER_TILE, WORDS_PER_TILE, rows_per_chunk
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.transformer import linear
from seqmill.models.settings.transformer import ModelSettings


class HmmOutput(nn.Module):
    """The projections U. The vocabulary matrix W belongs to the model, which may tie it."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.hmm.width or settings.width
        self.top_k, self.previous_word = settings.hmm.top_k, settings.hmm.previous_word
        self.from_encoder = linear(settings.width, width)
        self.from_decoder = linear(settings.width, width)
        self.from_previous = linear(settings.width, width)
        self.from_source_word = None
        if settings.hmm.source_word:
            self.from_source_word = linear(settings.width, width)
            self.dropout = Dropout(settings.dropout)

    def source_side(
        self, encoded: Tensor, tokens: Tensor | None, source_table: Tensor | None
    ) -> Tensor:
        """[N, P], from the encoder's states [N, D] of the source `tokens` [N]."""
        side = self.from_encoder(encoded)
        if self.from_source_word is None or source_table is None or tokens is None:
            return side
        # Scaled as at the encoder's input.
        words = nn.functional.embedding(tokens, source_table) * math.sqrt(source_table.shape[1])
        return side + self.from_source_word(self.dropout(words))

    def target_side(self, states: Tensor, previous: Tensor) -> Tensor:
        return self.from_decoder(states) + self.from_previous(previous)

    def prune(self, log_alignment: Tensor | None) -> Tensor:
        """Keep the `top_k` positions of each target position, with the weights that they have."""
        if log_alignment is None:
            raise UserError(
                "`model.output: hmm` mixes by the weights of the last layer's `cross_attention`, "
                "so a layer that replaces it must call it"
            )
        if not self.top_k or self.top_k >= log_alignment.shape[-1]:
            return log_alignment
        kept, positions = log_alignment.topk(self.top_k, dim=-1)
        return torch.full_like(log_alignment, -torch.inf).scatter(-1, positions, kept)


def plain_log_lexicon(source: Tensor, target: Tensor, table: Tensor) -> Tensor:
    """[S, I, J, V]: log p(y | i, j) in full. The reference for the rest of this module."""
    return ((target[:, :, None] + source[:, None]) @ table.T).log_softmax(-1)


def log_lexicon(
    source: Tensor, target: Tensor, table: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """[S, I, J] twice: log p(y | i, j) of the labels, and its mean over all words.

    `source` is [S, J, P], `target` [S, I, P], `table` [V, P] and `labels` [S, I].
    """
    source, target, device = at_least_float32(source), at_least_float32(target), table.device
    # Half precision rounds Z but not the labels' logits. Training can bear that; dev scores not.
    with nullcontext() if torch.is_grad_enabled() else without_autocast(device):
        log_z = _log_normalisers(source, target, table)
    with without_autocast(device):
        words, mean_word = nn.functional.embedding(labels, table), table.mean(0)
        of_labels = (target * words).sum(2, keepdim=True) + words @ source.mT
        of_all = (target * mean_word).sum(2)[:, :, None] + (source * mean_word).sum(2)[:, None]
    return of_labels - log_z, of_all - log_z


def shifted_exp(states: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
    """exp(logits - peak) as [S, L, V], and each row's peak as [S, L, 1]."""
    logits = at_least_float32(states.flatten(0, 1) @ table.T)
    peak = logits.amax(1, keepdim=True)
    rows = states.shape[:2]
    return logits.sub_(peak).exp_().unflatten(0, rows), peak.unflatten(0, rows)


def underflows(z: Tensor) -> Tensor:
    """Where the two sides favour such different words that the product has lost its precision."""
    return z < torch.finfo(z.dtype).tiny ** 0.6


def _log_normalisers(source: Tensor, target: Tensor, table: Tensor) -> Tensor:
    """[S, I, J]: the log of sum_y exp(A[j, y] + B[i, y])."""
    if table.is_cpu and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu"):
        step = max(1, ROWS_PER_TILE // (source.shape[1] + target.shape[1]))
        count = -(-len(source) // step)
        with suppress(OverflowError):
            tiled = zip(source.chunk(count), target.chunk(count), strict=True)
            return torch.cat([_NormalisersByTiles.apply(*chunk, table) for chunk in tiled])
    step = max(1, rows_per_chunk(table) // max(source.shape[1], target.shape[1]))
    chunks = zip(source.split(step), target.split(step), strict=True)
    results = [_FactorisedNormalisers.apply(*chunk, table) for chunk in chunks]
    log_z, lost = map(torch.cat, zip(*results, strict=True))
    if not lost.any():
        return log_z
    # The long way, a few pairs at a time, and once more in the backward pass to keep no logits.
    s, i, j = lost.nonzero(as_tuple=True)
    exact = [
        checkpoint(_log_sum_exp, sums, table, use_reentrant=False)
        for sums in (target[s, i] + source[s, j]).split(rows_per_chunk(table))
    ]
    return log_z.index_put((s, i, j), torch.cat(exact))


class _FactorisedNormalisers(torch.autograd.Function):
    """log Z, and where it is lost. By hand the backward pass copies no array of V columns."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, target: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        table = in_autocast_type(table)
        source, target = source.to(table.dtype), target.to(table.dtype)
        exp_a, peak_a = shifted_exp(source, table)
        exp_b, peak_b = shifted_exp(target, table)
        # Half precision lacks the range for Z. In training a GPU computes it in TF32.
        with without_autocast(table.device):
            z = exp_b @ exp_a.mT
        lost = underflows(z)
        ctx.save_for_backward(source, target, table, exp_a, exp_b, z.masked_fill_(lost, 1))
        ctx.mark_non_differentiable(lost)
        return z.log() + peak_b + peak_a.mT, lost

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        source, target, table, exp_a, exp_b, z = ctx.saved_tensors
        to_z = gradient / z
        # The gradients of the logits go back to the type in which the logits were computed.
        to_a = (to_z.mT @ exp_b).mul_(exp_a).to(table.dtype)
        to_b = (to_z @ exp_a).mul_(exp_b).to(table.dtype)
        to_table = to_a.flatten(0, 1).T @ source.flatten(0, 1)
        to_table.addmm_(to_b.flatten(0, 1).T, target.flatten(0, 1))
        return to_a @ table, to_b @ table, to_table


class _NormalisersByTiles(torch.autograd.Function):
    """The same for training on a CPU, in tiles of words that stay in the processor's cache.

    A tile does not know its rows' largest logits, so it cannot subtract them before `exp`. In the
    rare case that this costs precision, it raises OverflowError.
    """

    @staticmethod
    def forward(ctx: Any, source: Tensor, target: Tensor, table: Tensor) -> Tensor:
        rows = torch.cat([source.flatten(0, 1), target.flatten(0, 1)])  # [S * J + S * I, P]
        z, exps = rows.new_zeros(*target.shape[:2], source.shape[1]), []
        ctx.shapes, largest = (source.shape[:2], target.shape[:2]), 0.0
        for tile in table.split(WORDS_PER_TILE * torch.get_num_threads()):
            exps.append((rows @ tile.T.contiguous()).exp_())  # [rows, words]
            exp_a, exp_b = _sides(exps[-1], ctx.shapes)
            z.baddbmm_(exp_b, exp_a.mT)
            largest = max(largest, exps[-1].max().item())
        if not (largest < 1e15 and z.min() > 1e-14 and z.max() < 1e25):
            raise OverflowError
        ctx.save_for_backward(rows, table, z, *exps)
        return z.log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, table, z, *exps = ctx.saved_tensors
        to_z, size = gradient / z, exps[0].shape[1]
        transposed = to_z.mT.contiguous()
        to_rows, to_table = torch.zeros_like(rows), torch.empty_like(table)
        for exp, tile, to_tile in zip(exps, table.split(size), to_table.split(size), strict=True):
            to_logits = torch.empty_like(exp)
            (exp_a, exp_b), (to_a, to_b) = _sides(exp, ctx.shapes), _sides(to_logits, ctx.shapes)
            torch.bmm(transposed, exp_b, out=to_a)
            torch.bmm(to_z, exp_a, out=to_b)
            to_rows.addmm_(to_logits.mul_(exp), tile)
            torch.mm(to_logits.T, rows, out=to_tile)
        return *_sides(to_rows, ctx.shapes), to_table


def _sides(rows: Tensor, shapes: tuple[torch.Size, torch.Size]) -> tuple[Tensor, Tensor]:
    """[S * J + S * I, n] as [S, J, n] and [S, I, n]."""
    first = shapes[0].numel()
    return rows[:first].unflatten(0, shapes[0]), rows[first:].unflatten(0, shapes[1])


def _log_sum_exp(states: Tensor, table: Tensor) -> Tensor:
    return at_least_float32(states @ table.T).logsumexp(1)


def factorised_log_mixture(
    exp_a: Tensor, target: Tensor, log_alignment: Tensor, table: Tensor
) -> tuple[Tensor, Tensor]:
    """[S, I, V]: log p(y | i) of every word, and [S, I]: where an underflow has spoilt it."""
    exp_b, _ = shifted_exp(target, table)
    z = exp_b @ exp_a.mT
    lost = underflows(z)
    log_probabilities = exp_b.mul_((log_alignment.exp() / z.masked_fill(lost, 1)) @ exp_a).log_()
    return log_probabilities, (lost & log_alignment.isfinite()).any(2)


def log_mixture(
    source: Tensor, exp_a: Tensor, target: Tensor, log_alignment: Tensor, table: Tensor
) -> Tensor:
    """[S, I, V]: log p(y | i) of every word, for search. `exp_a` is `shifted_exp` of `source`."""
    log_probabilities, lost = factorised_log_mixture(exp_a, target, log_alignment, table)
    for s, i in lost.nonzero().tolist():
        lexicon = ((target[s, i] + source[s]) @ table.T).log_softmax(1)  # [J, V]
        log_probabilities[s, i] = (log_alignment[s, i, :, None] + lexicon).logsumexp(0)
    return log_probabilities
