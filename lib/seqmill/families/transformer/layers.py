"""The sublayers. Each is pre-norm: it returns x + dropout(f(norm(x))).

Shapes: B sentences, I queries, J keys, N tokens without padding, D width, H heads of size E.
"""

import math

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

    def forward(self, tokens: Tensor, positions: Tensor | int, length: int) -> Tensor:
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


class Attention(nn.Module):
    """What attention to the same sentence and attention to the source have in common."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.heads, self.head_size = settings.heads, settings.width // settings.heads
        self.norm = layer_norm(settings.width)
        self.attention_dropout = optional_dropout(settings.attention_dropout)
        self.output = linear(settings.width, settings.width)
        self.dropout = Dropout(settings.dropout)

    def split_heads(self, projected: Tensor) -> tuple[Tensor, ...]:
        """[B, L, n * D] -> n times [B, H, L, E]."""
        parts = projected.unflatten(2, (-1, self.heads, self.head_size)).unbind(2)
        return tuple(part.transpose(1, 2) for part in parts)

    def scores(self, queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
        """[B, H, I, J], before the softmax."""
        scores = queries @ keys.mT * self.head_size**-0.5
        return scores if bias is None else scores + bias

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        """[B, I, D]."""
        site = self.attention_dropout
        proportion = site.proportion if isinstance(site, Dropout) and site.active else 0.0
        if proportion and queries.is_cpu:  # torch's fused CPU kernel has no dropout.
            context = site(self.scores(queries, keys, bias).softmax(-1)) @ values
        else:
            context = scaled_dot_product_attention(queries, keys, values, bias, proportion)
        return context.transpose(1, 2).flatten(2)

    def add_to(self, states: Tensor, context: Tensor) -> Tensor:
        return states + self.dropout(self.output(context))


class SelfAttention(Attention):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.query_key_value = linear(settings.width, 3 * settings.width)

    def forward(self, states: Tensor, sentences: Sentences, bias: Tensor) -> Tensor:
        projected = sentences.pad(self.query_key_value(self.norm(states)))
        queries, keys, values = self.split_heads(projected)
        return self.add_to(states, sentences.pack(self.attend(queries, keys, values, bias)))


class CrossAttention(Attention):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.query = linear(settings.width, settings.width)
        self.key_value = linear(settings.width, 2 * settings.width)

    def keys_and_values(self, encoded: Tensor, source: Sentences) -> tuple[Tensor, ...]:
        return self.split_heads(source.pad(self.key_value(encoded)))

    def forward(
        self, states: Tensor, target: Sentences, keys: Tensor, values: Tensor, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The new states [N, D], and the queries [B, H, I, E]."""
        (queries,) = self.split_heads(target.pad(self.query(self.norm(states))))
        return self.add_to(states, target.pack(self.attend(queries, keys, values, bias))), queries

    def log_alignment(self, queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
        """[B, I, J]: the log of the attention weights' mean over the heads."""
        # A finite floor, as the gradient of a logsumexp over nothing but -inf is NaN.
        scores = self.scores(queries, keys, bias.clamp(min=-1e9))
        return scores.log_softmax(-1).logsumexp(1) - math.log(self.heads) + bias[:, 0]
