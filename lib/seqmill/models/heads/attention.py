"""The encoder and the decoder."""

from typing import Any

from torch import Tensor, nn

from seqmill.models.layers.packing import Sentences
from seqmill.models.layers.rotary import rotations
from seqmill.models.layers.transformer import (
    CrossAttention,
    Embedding,
    FeedForward,
    SelfAttention,
    SelfContext,
    SourceContext,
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


class DecoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings, aligns: bool) -> None:
        super().__init__()
        self.self_attention = SelfAttention(settings)
        self.cross_attention = CrossAttention(settings, aligns)
        self.feed_forward = FeedForward(settings)

    def forward(self, states: Tensor, target: SelfContext, source: SourceContext) -> Tensor:
        return self.feed_forward(self.cross_attention(self.self_attention(states, target), source))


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


class Decoder(nn.Module):
    def __init__(self, table: nn.Parameter, settings: ModelSettings) -> None:
        super().__init__()
        self._settings = settings
        count = settings.decoder_layers or settings.layers
        self.embedding = Embedding(table, settings)
        self.layers: Any = nn.ModuleList(
            DecoderLayer(settings, aligns=settings.output == "hmm" and index == count - 1)
            for index in range(count)
        )
        self.norm = layer_norm(settings.width)

    def forward(
        self,
        previous: Tensor,
        positions: Tensor,
        length: int,
        target: SelfContext,
        source: SourceContext,
    ) -> Tensor:
        """[N, D]: the states that predict what follows the tokens `previous` [N]."""
        states = self.embedding(previous, positions, length)
        target = target._replace(rotations=rotations(positions, self._settings))
        for layer in self.layers:
            states = layer(states, target, source)
        return self.norm(states)
