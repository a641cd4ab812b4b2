"""The encoder and the decoder, over whole sentences."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from seqmill.families.transformer.layers import (
    CrossAttention,
    Embedding,
    FeedForward,
    SelfAttention,
    layer_norm,
)
from seqmill.families.transformer.packing import Sentences
from seqmill.families.transformer.settings import ModelSettings


class EncoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.self_attention = SelfAttention(settings)
        self.feed_forward = FeedForward(settings)


class DecoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.self_attention = SelfAttention(settings)
        self.cross_attention = CrossAttention(settings)
        self.feed_forward = FeedForward(settings)


class Encoder(nn.Module):
    def __init__(self, table: nn.Parameter, settings: ModelSettings) -> None:
        super().__init__()
        self.embedding = Embedding(table, settings)
        self.layers: Any = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.layers))
        self.norm = layer_norm(settings.width)

    def forward(self, source: Sentences) -> Tensor:
        """[source tokens, D]."""
        states = self.embedding(source.tokens, source.positions, source.mask.shape[1])
        bias = source.attention_bias(states.dtype)
        for layer in self.layers:
            states = layer.feed_forward(layer.self_attention(states, source, bias))
        return self.norm(states)


class Decoded(NamedTuple):
    states: Tensor  # [target tokens, D]
    log_alignment: Tensor | None  # [B, I, J], from the last layer


class Decoder(nn.Module):
    def __init__(self, table: nn.Parameter, settings: ModelSettings) -> None:
        super().__init__()
        count = settings.decoder_layers or settings.layers
        self.embedding = Embedding(table, settings)
        self.layers: Any = nn.ModuleList(DecoderLayer(settings) for _ in range(count))
        self.norm = layer_norm(settings.width)
        self.aligns = settings.output == "hmm"

    def forward(self, target: Sentences, source: Sentences, encoded: Tensor) -> Decoded:
        """The state before each target token."""
        length = target.mask.shape[1]
        states = self.embedding(target.delayed(1), target.positions, length)
        # Padding comes last, so hiding the future hides it too.
        future = states.new_full((length, length), -torch.inf).triu(1)
        padding = source.attention_bias(states.dtype)
        for layer in self.layers:
            attention = layer.cross_attention
            keys, values = attention.keys_and_values(encoded, source)
            states = layer.self_attention(states, target, future)
            states, queries = attention(states, target, keys, values, padding)
            states = layer.feed_forward(states)
        alignment = attention.log_alignment(queries, keys, padding) if self.aligns else None
        return Decoded(self.norm(states), alignment)
