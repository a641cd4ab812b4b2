"""The Transformer's encoder, which reads sentences without their padding."""

from typing import Any

from torch import Tensor, nn

from seqmill.models.layers.packing import Sentences
from seqmill.models.layers.rotary import rotations
from seqmill.models.layers.transformer import (
    Embedding,
    FeedForward,
    SelfAttention,
    SelfContext,
    layer_norm,
)
from seqmill.models.settings.transformer import ModelSettings


class EncoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.self_attention = SelfAttention(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, states: Tensor, context: SelfContext) -> Tensor:
        return self.feed_forward(self.self_attention(states, context))


class Encoder(nn.Module):
    def __init__(self, table: nn.Parameter, settings: ModelSettings) -> None:
        super().__init__()
        self._settings = settings
        self.embedding = Embedding(table, settings)
        self.layers: Any = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.layers))
        self.norm = layer_norm(settings.width)

    def forward(self, source: Sentences) -> Tensor:
        """[source tokens, D]."""
        states = self.embedding(source.tokens, source.positions, source.mask.shape[1])
        bias = source.attention_bias(states.dtype)
        context = SelfContext(source, bias, rotations=rotations(source.positions, self._settings))
        for layer in self.layers:
            states = layer(states, context)
        return self.norm(states)
