"""The sublayers. Each is pre-norm: it returns x + dropout(f(norm(x))).

Shapes: B sentences, I queries, J keys, N tokens without padding, D width, H heads of size E.
Training and search call the same `forward`. In search the N rows are the newest token of each
hypothesis, and the contexts hold the keys and values of the earlier steps.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from seqmill.families.transformer.packing import Sentences
from seqmill.families.transformer.settings import ModelSettings
from seqmill.networks.dropout import Dropout


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


def linear(inputs: int, outputs: int, *, bias: bool = False) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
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

    def pad(self, values: Tensor) -> Tensor:
        """[N, ...] -> [B, I, ...]"""

    def pack(self, values: Tensor) -> Tensor:
        """[B, I, ...] -> [N, ...]"""


@dataclass
class Past:
    """In search, each self-attention's keys and values of the earlier steps."""

    parents: Tensor
    """[B]: the rows of the previous step that the current rows continue."""
    _stored: dict[nn.Module, Tensor] = field(default_factory=dict)

    def extend(self, attention: nn.Module, newest: Tensor) -> Tensor:
        """From this step's keys and values [B, 1, 2 * D], those of all steps [B, J, 2 * D]."""
        # Time comes first, so that following the parents and appending cost a single copy.
        before = self._stored.get(attention)
        steps = newest.new_empty(1 if before is None else len(before) + 1, *newest[:, 0].shape)
        if before is not None:
            torch.index_select(before, 1, self.parents, out=steps[:-1])
        steps[-1] = newest[:, 0]
        self._stored[attention] = steps
        return steps.transpose(0, 1)


class SelfContext(NamedTuple):
    """What self-attention needs beside the states."""

    layout: Layout
    bias: Tensor | None
    """Added to the scores, it hides padding or the future."""
    past: Past | None = None


@dataclass
class SourceContext:
    """What attention to the source needs beside the states."""

    layout: Layout
    """That of the target's states."""
    encoded: Tensor
    """[source tokens, D]"""
    source: Sentences
    bias: Tensor
    """[B, 1, 1, J], which hides the source's padding."""
    keys_and_values: dict[nn.Module, tuple[Tensor, ...]] = field(default_factory=dict)
    """Each attention computes its own once, and search reuses them at every step."""
    log_alignment: Tensor | None = None
    """[B, I, J]. The last layer leaves it here for the HMM output."""


def attention_scores(queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
    """[B, H, I, J], before the softmax."""
    scores = queries @ keys.mT * queries.shape[3] ** -0.5
    return scores if bias is None else scores + bias


class DotProduct(nn.Module):
    """Scaled dot-product attention. It has no weights."""

    def __init__(self, dropout: nn.Module) -> None:
        super().__init__()
        self._dropout = (dropout,)  # In a tuple, so that the site keeps its one name.

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        """[B, H, I, E], from queries [B, H, I, E] and keys and values [B, H, J, E]."""
        (site,) = self._dropout
        proportion = site.proportion if isinstance(site, Dropout) and site.active else 0.0
        if proportion and queries.is_cpu:  # torch's fused CPU kernel has no dropout.
            return site(attention_scores(queries, keys, bias).softmax(-1)) @ values
        return scaled_dot_product_attention(queries, keys, values, bias, proportion)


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

    def split_heads(self, projected: Tensor) -> tuple[Tensor, ...]:
        """[B, L, n * D] -> n times [B, H, L, E]."""
        parts = projected.unflatten(2, (-1, self.heads, self.head_size)).unbind(2)
        return tuple(part.transpose(1, 2) for part in parts)

    def add_to(self, states: Tensor, attended: Tensor, layout: Layout) -> Tensor:
        """`attended` is [B, H, I, E]."""
        return states + self.dropout(self.output(layout.pack(attended.transpose(1, 2).flatten(2))))


class SelfAttention(Attention):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.query_key_value = linear(settings.width, 3 * settings.width)

    def forward(self, states: Tensor, context: SelfContext) -> Tensor:
        projected = context.layout.pad(self.query_key_value(self.norm(states)))  # [B, I, 3 * D]
        if context.past is None:
            queries, keys, values = self.split_heads(projected)
        else:
            width = states.shape[1]
            (queries,) = self.split_heads(projected[..., :width])
            keys, values = self.split_heads(context.past.extend(self, projected[..., width:]))
        return self.add_to(states, self.attend(queries, keys, values, context.bias), context.layout)


class CrossAttention(Attention):
    def __init__(self, settings: ModelSettings, aligns: bool) -> None:
        super().__init__(settings)
        self.aligns = aligns
        self.query = linear(settings.width, settings.width)
        self.key_value = linear(settings.width, 2 * settings.width)

    def forward(self, states: Tensor, context: SourceContext) -> Tensor:
        if self not in context.keys_and_values:
            projected = context.source.pad(self.key_value(context.encoded))
            context.keys_and_values[self] = self.split_heads(projected)
        keys, values = context.keys_and_values[self]
        (queries,) = self.split_heads(context.layout.pad(self.query(self.norm(states))))
        attended = self.attend(queries, keys, values, context.bias)
        if self.aligns:
            context.log_alignment = self._log_alignment(queries, keys, context.bias)
        return self.add_to(states, attended, context.layout)

    def _log_alignment(self, queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
        """[B, I, J]: the log of the attention weights' mean over the heads."""
        # A finite floor, as the gradient of a logsumexp over nothing but -inf is NaN.
        scores = attention_scores(queries, keys, bias.clamp(min=-1e9))
        return scores.log_softmax(-1).logsumexp(1) - math.log(self.heads) + bias[:, 0]
