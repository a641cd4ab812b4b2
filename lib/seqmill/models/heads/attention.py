"""The attention head: the Transformer's decoder, with a softmax or an HMM output.

Shapes: B inputs of at most J states, I target positions, N target tokens in all, D width.
"""

from typing import Any, NamedTuple

from torch import Tensor, nn

from seqmill.models.heads.hmm import HmmOutput, log_lexicon
from seqmill.models.heads.softmax import fused_cross_entropy
from seqmill.models.layers.attention import causal_bias
from seqmill.models.layers.packing import PaddedFrames, Sentences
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
from seqmill.models.model import Loss
from seqmill.models.settings.transformer import ModelSettings


class DecoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings, aligns: bool) -> None:
        super().__init__()
        self.self_attention = SelfAttention(settings)
        self.cross_attention = CrossAttention(settings, aligns)
        self.feed_forward = FeedForward(settings)

    def forward(self, states: Tensor, target: SelfContext, source: SourceContext) -> Tensor:
        return self.feed_forward(self.cross_attention(self.self_attention(states, target), source))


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


class Source(NamedTuple):
    """What the decoder attends to."""

    layout: Sentences | PaddedFrames
    states: Tensor
    """[source positions, D]"""


class AttentionHead(nn.Module):
    def add_decoder(
        self,
        settings: ModelSettings,
        target_table: nn.Parameter,
        output_table: nn.Parameter,
        source_table: nn.Parameter | None = None,
    ) -> None:
        """Not the constructor, so that a model can be its own head and keep its weights' names."""
        self.settings, self.output_table = settings, output_table
        self.decoder = Decoder(target_table, settings)
        # The tables that the HMM output reads, in tuples so that they get no further names.
        self._target_table = (target_table,)
        self._source_table = (source_table if settings.hmm.source_word else None,)
        self.hmm = HmmOutput(settings) if settings.output == "hmm" else None

    def attention_loss(self, source: Source, target: Sentences) -> Loss:
        smoothing = self.settings.label_smoothing if self.training else 0.0
        labels = target.tokens
        if self.hmm:
            log_alignment, of_labels, of_all = self.mixture_terms(source, target)
            cross_entropy = -(log_alignment + of_labels).logsumexp(1).sum()
            # Each position's distribution is smoothed, which needs no mixture over the vocabulary.
            total = cross_entropy.lerp(-(log_alignment.softmax(1) * of_all).sum(), smoothing)
        else:
            states, _ = self.decode(source, target)
            total, cross_entropy = fused_cross_entropy(states, self.output_table, labels, smoothing)
        # Without smoothing, as on the dev set, the loss is the cross-entropy already.
        statistics = {"cross_entropy": (cross_entropy, len(labels))} if smoothing else {}
        return Loss(total, len(labels), {**statistics})

    def label_scores(self, source: Source, target: Sentences) -> Tensor:
        """[N]: the log probability of each target token."""
        if self.hmm:
            log_alignment, of_labels, _ = self.mixture_terms(source, target)
            return (log_alignment + of_labels).logsumexp(1)
        scores = (self.decode(source, target)[0] @ self.output_table.T).log_softmax(1)
        return scores.gather(1, target.tokens[:, None])[:, 0]

    def decode(self, source: Source, target: Sentences) -> tuple[Tensor, SourceContext]:
        """The state before each target token [N, D], for whole sentences at once."""
        (layout, encoded), length = source, target.mask.shape[1]
        context = SourceContext(target, encoded, layout, layout.attention_bias(encoded.dtype))
        # Padding comes last, so hiding the future hides it too.
        own = SelfContext(target, causal_bias(length, encoded))
        return self.decoder(target.delayed(1), target.positions, length, own, context), context

    def target_embeddings(self, tokens: Tensor) -> Tensor:
        return nn.functional.embedding(tokens, self._target_table[0])

    def source_side(self, source: Source) -> Tensor:
        """[B, J, P]: each source position's part in the HMM output."""
        assert self.hmm
        layout, encoded = source
        tokens = layout.tokens if isinstance(layout, Sentences) else None
        return layout.pad(self.hmm.source_side(encoded, tokens, self._source_table[0]))

    def mixture(self, source: Source, target: Sentences) -> tuple[Tensor, Tensor, Tensor]:
        """What the HMM output mixes: log a [B, I, J], and the sides [B, J, P] and [B, I, P]."""
        assert self.hmm
        states, context = self.decode(source, target)
        delay = self.hmm.previous_word
        previous = self.target_embeddings(target.delayed(delay))
        previous = previous * (target.positions >= delay - 1)[:, None]  # Nothing before the start.
        return (
            self.hmm.prune(context.log_alignment),
            self.source_side(source),
            target.pad(self.hmm.target_side(states, previous)),
        )

    def mixture_terms(self, source: Source, target: Sentences) -> tuple[Tensor, Tensor, Tensor]:
        """[N, J] each: log a(i, j), log p(label | i, j), and its mean over words."""
        log_alignment, source_side, target_side = self.mixture(source, target)
        labels = target.pad(target.tokens)
        of_labels, of_all = log_lexicon(source_side, target_side, self.output_table, labels)
        return target.pack(log_alignment), target.pack(of_labels), target.pack(of_all)
