"""The Transformer as the trainer sees it."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from seqmill.encoded.dataset import Example
from seqmill.families.family import Assets
from seqmill.families.transformer.hmm import HmmOutput, log_lexicon
from seqmill.families.transformer.layers import word_table
from seqmill.families.transformer.packing import Sentences
from seqmill.families.transformer.settings import TransformerSettings
from seqmill.families.transformer.softmax import fused_cross_entropy
from seqmill.families.transformer.stacks import Decoder, Encoder
from seqmill.families.transformer.vocabulary import vocabularies
from seqmill.networks.model import Loss, Model


class Pairs(NamedTuple):
    source: Sentences
    target: Sentences


class Transformer(Model):
    length_fields = ("source", "target")
    size_settings = "`model.width`, `model.feed_forward`, `model.layers` or `bpe.size`"

    def __init__(self, settings: TransformerSettings, assets: Assets) -> None:
        super().__init__()
        self.settings = model = settings.model
        source, target = vocabularies(assets)
        output_width = model.hmm.width or model.width

        target_table = source_table = word_table(len(target), model.width)
        if source is not target or not model.tie_embeddings:
            source_table = word_table(len(source), model.width)
        self.output_table = target_table
        if output_width != model.width or not model.tie_embeddings:
            self.output_table = word_table(len(target), output_width)

        self.encoder = Encoder(source_table, model)
        self.decoder = Decoder(target_table, model)
        self.hmm = HmmOutput(model) if model.output == "hmm" else None

    def collate(self, examples: Sequence[Example]) -> Pairs:
        return Pairs(*(Sentences.of([pair[side] for pair in examples]) for side in Pairs._fields))

    def forward(self, batch: Pairs, state: Tensor | None = None) -> Loss:
        smoothing = self.settings.label_smoothing if self.training else 0.0
        labels = batch.target.tokens
        if self.hmm:
            total, cross_entropy = self._mixture_loss(batch, smoothing)
        else:
            states, _ = self.decoder(batch.target, batch.source, self.encoder(batch.source))
            total, cross_entropy = fused_cross_entropy(states, self.output_table, labels, smoothing)
        # Without smoothing, as on the dev set, the loss is the cross-entropy already.
        statistics = {"cross_entropy": (cross_entropy, len(labels))} if smoothing else {}
        return Loss(total, len(labels), {**statistics})

    def mixture(self, batch: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """What the HMM output mixes: log a [B, I, J], and the sides [B, J, P] and [B, I, P]."""
        assert self.hmm
        source, target = batch
        encoded = self.encoder(source)
        states, log_alignment = self.decoder(target, source, encoded)
        delay = self.hmm.previous_word
        previous = nn.functional.embedding(target.delayed(delay), self.decoder.embedding.table)
        previous = previous * (target.positions >= delay - 1)[:, None]  # Nothing before the start.
        return (
            self.hmm.prune(log_alignment),
            source.pad(self.hmm.from_encoder(encoded)),
            target.pad(self.hmm.target_side(states, previous)),
        )

    def mixture_terms(self, batch: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """[target tokens, J] each: log a(i, j), log p(label | i, j), and its mean over words."""
        log_alignment, source_side, target_side = self.mixture(batch)
        labels = batch.target.pad(batch.target.tokens)
        of_labels, of_all = log_lexicon(source_side, target_side, self.output_table, labels)
        pack = batch.target.pack
        return pack(log_alignment), pack(of_labels), pack(of_all)

    def _mixture_loss(self, batch: Pairs, smoothing: float) -> tuple[Tensor, Tensor]:
        log_alignment, of_labels, of_all = self.mixture_terms(batch)
        cross_entropy = -(log_alignment + of_labels).logsumexp(1).sum()
        # Each position's distribution is smoothed, which needs no mixture over the vocabulary.
        uniform = -(log_alignment.softmax(1) * of_all).sum()
        return cross_entropy.lerp(uniform, smoothing), cross_entropy
