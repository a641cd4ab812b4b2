"""The sublayers. Each is pre-norm: it returns x + dropout(f(norm(x))).

Shapes: B sentences, I queries, J keys, N tokens without padding, D width, H heads of size E.
Training and search call the same `forward`. In search the N rows are the newest token of each
hypothesis, and the contexts hold the keys and values of the earlier steps.
"""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from seqmill.models.layers.attention import (
    DotProduct,
    attention_scores,
    is_causal,
    times_transposed,
)
from seqmill.models.layers.cache import Past
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.packing import PaddedFrames, Sentences
from seqmill.models.layers.rotary import rotate
from seqmill.models.layers.unpadded import attend_unpadded, can_attend_unpadded
from seqmill.models.settings.transformer import ModelSettings


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


class Linear(nn.Linear):
    def forward(self, values: Tensor) -> Tensor:
        """As torch's, but faster in training on a CPU."""
        has_many_rows = values.ndim == 2 and len(values) >= 4 * self.in_features
        if not (has_many_rows and values.is_cpu and torch.is_grad_enabled()):
            return super().forward(values)
        product = times_transposed(values, self.weight)
        return product if self.bias is None else product.add_(self.bias)


def linear(inputs: int, outputs: int, *, bias: bool = False) -> nn.Linear:
    layer = Linear(inputs, outputs, bias)
    bound = math.sqrt(3 * 0.78 / inputs)  # RETURNN's choice
    nn.init.uniform_(layer.weight, -bound, bound)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def word_table(words: int, width: int) -> nn.Parameter:
    bound = math.sqrt(3 / width)
    return nn.Parameter(torch.empty(words, width).uniform_(-bound, bound))


def optional_dropout(proportion: float | None) -> nn.Module:
    return nn.Identity() if proportion is None else Dropout(proportion)


def position_signal(count: int, width: int, device: torch.device) -> Tensor:
    """[count, width]: all the sines, then all the cosines."""
    frequencies = 10000 ** -torch.linspace(0, 1, width // 2, device=device)
    angles = torch.arange(count, device=device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Embedding(nn.Module):
    def __init__(self, table: nn.Parameter, settings: ModelSettings) -> None:
        super().__init__()
        self.table = table
        self.dropout = optional_dropout(
            settings.dropout if settings.dropout_on_embeddings else None
        )

    def forward(self, tokens: Tensor, positions: Tensor, length: int) -> Tensor:
        """[N] -> [N, D]. All positions are below `length`."""
        width = self.table.shape[1]
        signal = position_signal(length, width, tokens.device)[positions]
        words = nn.functional.embedding(tokens, self.table)
        return self.dropout(signal.add(words, alpha=math.sqrt(width)))


class FeedForward(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.norm = layer_norm(settings.width)
        self.expand = linear(settings.width, settings.feed_forward, bias=True)
        self.activation_dropout = optional_dropout(settings.activation_dropout)
        self.contract = linear(settings.feed_forward, settings.width, bias=True)
        self.dropout = Dropout(settings.dropout)

    def forward(self, states: Tensor) -> Tensor:
        inner = self.activation_dropout(self.expand(self.norm(states)).relu_())
        return states + self.dropout(self.contract(inner))


class Layout(Protocol):
    """How attention arranges the states [N, D] that pass from layer to layer."""

    def to_heads(self, projected: Tensor, heads: int, size: int) -> tuple[Tensor, ...]:
        """[N, n * D] -> n times [B, H, I, E]"""

    def from_heads(self, attended: Tensor) -> Tensor:
        """[B, H, I, E] -> [N, D]"""


class SelfContext(NamedTuple):
    """What self-attention needs beside the states."""

    layout: Layout
    bias: Tensor | None
    """Added to the scores, it hides padding or the future."""
    past: Past | None = None
    rotations: Tensor | None = None
    """With `model.rotary`, what turns each token's query and key."""


class SourceContext:
    """What attention to the source needs beside the states. Layers write into it, so it is no
    dataclass: torch would hand each sharded layer a copy of that."""

    def __init__(
        self, layout: Layout, encoded: Tensor, source: Sentences | PaddedFrames, bias: Tensor
    ) -> None:
        self.layout, self.source = layout, source  # That of the target's states, and the source's.
        self.encoded = encoded  # [source tokens, D]
        self.bias = bias  # [B, 1, 1, J], which hides the source's padding.
        self.keys_and_values: dict[nn.Module, tuple[Tensor, ...]] = {}
        """Each attention computes its own once, and search reuses them at every step."""
        self.log_alignment: Tensor | None = None
        """[B, I, J]. The last layer leaves it here for the HMM output."""


class Attention(nn.Module):
    """What attention to the same sentence and attention to the source have in common."""

    inlined = ("attention_dropout",)

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.heads, self.head_size = settings.heads, settings.width // settings.heads
        self.norm = layer_norm(settings.width)
        self.attention_dropout = optional_dropout(settings.attention_dropout)
        self.attend = DotProduct(self.attention_dropout)
        self.output = linear(settings.width, settings.width)
        self.dropout = Dropout(settings.dropout)

    def by_head(self, projected: Tensor) -> tuple[Tensor, ...]:
        """[N, n * D] -> n times [N, H, E]."""
        return projected.unflatten(1, (-1, self.heads, self.head_size)).unbind(1)

    def needs_no_padding(self, projected: Tensor, sentences: Sentences) -> bool:
        """Whether a GPU may go round `attend`, which takes padded sentences. It may not if there
        is dropout, or if a user has replaced `attend` or reads its output in a loss term."""
        attend = self.attend
        is_plain = type(attend) is DotProduct and not (attend.proportion or attend._forward_hooks)
        return is_plain and can_attend_unpadded(projected, self.head_size, sentences)

    def add_to(self, states: Tensor, attended: Tensor) -> Tensor:
        return states + self.dropout(self.output(attended))


class SelfAttention(Attention):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.query_key_value = linear(settings.width, 3 * settings.width)

    def forward(self, states: Tensor, context: SelfContext) -> Tensor:
        projected = self.query_key_value(self.norm(states))  # [N, 3 * D]
        if context.rotations is not None:
            projected = rotate(projected, context.rotations)
        if context.past is not None:
            return self.add_to(states, self._attend_to_past(projected, context.past))
        layout, bias = context.layout, context.bias
        if isinstance(layout, Sentences) and self.needs_no_padding(projected, layout):
            attended = attend_unpadded(self.by_head(projected), layout, layout, is_causal(bias))
            return self.add_to(states, attended)
        queries, keys, values = layout.to_heads(projected, self.heads, self.head_size)
        return self.add_to(states, layout.from_heads(self.attend(queries, keys, values, bias)))

    def _attend_to_past(self, projected: Tensor, past: Past) -> Tensor:
        """[N, D]: in search, each hypothesis's newest token attends to its earlier ones."""
        parts = projected.unflatten(1, (3, self.heads, self.head_size))
        past.add(self, parts[:, 1:])
        if projected.is_cpu and type(self.attend) is DotProduct:
            return past.attend_in_place(self, parts[:, 0]).flatten(1)
        return self.attend(parts[:, 0, :, None], *past.keys_and_values(self), None).flatten(1)


class CrossAttention(Attention):
    def __init__(self, settings: ModelSettings, aligns: bool) -> None:
        super().__init__(settings)
        self.aligns = aligns
        self.query = linear(settings.width, settings.width)
        self.key_value = linear(settings.width, 2 * settings.width)

    def forward(self, states: Tensor, context: SourceContext) -> Tensor:
        layout, shape = context.layout, (self.heads, self.head_size)
        projected = self.query(self.norm(states))
        if (
            isinstance(layout, Sentences)
            and isinstance(context.source, Sentences)
            and not self.aligns
            and self.needs_no_padding(projected, layout)
        ):
            parts = self.by_head(projected) + self.by_head(self.key_value(context.encoded))
            return self.add_to(states, attend_unpadded(parts, layout, context.source, False))
        if self not in context.keys_and_values:
            keys, values = context.source.to_heads(self.key_value(context.encoded), *shape)
            if keys.is_cpu and not torch.is_grad_enabled():
                keys = keys.mT.contiguous().mT  # `attend` would do so at every step of a search.
            context.keys_and_values[self] = keys, values
        keys, values = context.keys_and_values[self]
        (queries,) = layout.to_heads(projected, *shape)
        attended = self.attend(queries, keys, values, context.bias)
        if self.aligns:
            context.log_alignment = self._log_alignment(queries, keys, context.bias)
        return self.add_to(states, layout.from_heads(attended))

    def _log_alignment(self, queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
        """[B, I, J]: the log of the attention weights' mean over the heads."""
        # A finite floor, as the gradient of a logsumexp over nothing but -inf is NaN.
        scores = attention_scores(queries, keys, bias.clamp(min=-1e9))
        return scores.log_softmax(-1).logsumexp(1) - math.log(self.heads) + bias[:, 0]
