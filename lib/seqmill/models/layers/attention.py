"""Scaled dot-product attention, by whichever method is fastest for the device and the shapes.

Shapes: B sentences, H heads of size E, I queries, J keys.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from seqmill.models.layers.dropout import Dropout

# With more scores for each head, torch's fused CPU kernel wins, as it never stores them.
FEW_SCORES = 64 * 64


def causal_bias(length: int, like: Tensor) -> Tensor:
    """[length, length]: added to the scores, it hides the future.

    It is marked, so that `DotProduct` can pass `is_causal` instead: a mask rules out flash
    attention. A bias that a user's layer computes from it is a new tensor, without the mark.
    """
    bias: Any = like.new_full((length, length), -torch.inf).triu_(1)
    bias.hides_only_the_future = True
    return bias


def is_causal(bias: Tensor | None) -> bool:
    return getattr(bias, "hides_only_the_future", False)


def attention_scores(queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
    """[B, H, I, J], before the softmax."""
    products, scale = times_transposed(queries, keys), queries.shape[3] ** -0.5
    return products * scale if bias is None else bias.add(products, alpha=scale)


def softmax_over_keys(scores: Tensor) -> Tensor:
    """Over the last dimension. Rows shorter than a CPU's vectors go faster as columns."""
    if scores.shape[-1] >= 16:
        return scores.softmax(-1)
    return scores.reshape(-1, scores.shape[-1]).T.softmax(0).T.contiguous().view_as(scores)


class DotProduct(nn.Module):
    """Scaled dot-product attention. It has no weights."""

    def __init__(self, dropout: nn.Module) -> None:
        super().__init__()
        self._dropout = (dropout,)  # In a tuple, so that the site keeps its one name.

    @property
    def proportion(self) -> float:
        """The share of the attention weights that is dropped at present."""
        (site,) = self._dropout
        return site.proportion if isinstance(site, Dropout) and site.active else 0.0

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        """[B, H, I, E], from queries [B, H, I, E] and keys and values [B, H, J, E]."""
        (site,), proportion = self._dropout, self.proportion
        # torch's fused CPU kernel has no dropout.
        if queries.is_cpu and (proportion or queries.shape[2] * keys.shape[2] <= FEW_SCORES):
            weights = softmax_over_keys(attention_scores(queries, keys, bias))
            if not torch.is_grad_enabled():
                return site(weights) @ values
            return _WeightedSum.apply(site(weights).to(values.dtype), values)
        if keys.stride(3) != 1:  # The fused kernels need this.
            keys = keys.contiguous()
        if is_causal(bias):
            return scaled_dot_product_attention(queries, keys, values, None, proportion, True)
        return scaled_dot_product_attention(queries, keys, values, bias, proportion)


def times_transposed(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT`. A CPU multiplies faster after a real transpose of a small `right`."""
    if not left.is_cpu:
        return left @ right.mT
    if torch.is_grad_enabled():
        return _TimesTransposed.apply(left, right)
    return left @ right.mT.contiguous()


class _TimesTransposed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return left @ right.mT.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        left, right = (saved.to(gradient.dtype) for saved in ctx.saved_tensors)
        return gradient @ right, gradient.mT @ left


class _WeightedSum(torch.autograd.Function):
    """`weights @ values`, with `times_transposed` in its backward pass."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, values: Tensor) -> Tensor:
        ctx.save_for_backward(weights, values)
        return weights @ values

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        weights, values = (saved.to(gradient.dtype) for saved in ctx.saved_tensors)
        return times_transposed(gradient, values), weights.mT @ gradient
