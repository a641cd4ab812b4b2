"""The Transformer as the trainer sees it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Example
from seqmill.data.text.bpe_dropout import BpeDropout
from seqmill.data.views.subwords import vocabularies
from seqmill.families.family import Assets
from seqmill.models.hardware.devices import device_of, to_device
from seqmill.models.heads.attention import Decoder, Encoder
from seqmill.models.heads.hmm import HmmOutput, log_lexicon
from seqmill.models.heads.softmax import fused_cross_entropy
from seqmill.models.heads.stepper import Stepper
from seqmill.models.layers.attention import causal_bias
from seqmill.models.layers.packing import Sentences
from seqmill.models.layers.transformer import SelfContext, SourceContext, word_table
from seqmill.models.model import Loss, Model
from seqmill.models.settings.transformer import TransformerSettings


class Pairs(NamedTuple):
    source: Sentences
    target: Sentences


class Transformer(Model):
    length_fields = ("source", "target")
    merges_batches = True
    size_settings = "`model.width`, `model.feed_forward`, `model.layers` or `bpe.size`"
    origin_remedy = (
        f"{Model.origin_remedy} It also keeps its `model.output` and `model.hmm.source_word`."
    )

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
        # The tables that the HMM output reads, in tuples so that they get no further names.
        self._target_table = (target_table,)
        self._source_table = (source_table if model.hmm.source_word else None,)
        self.hmm = HmmOutput(model) if model.output == "hmm" else None

    def collate(self, examples: Sequence[Example]) -> Pairs:
        return Pairs(*(Sentences.of([pair[side] for pair in examples]) for side in Pairs._fields))

    def forward(self, batch: Pairs, state: Tensor | None = None) -> Loss:
        smoothing = self.settings.label_smoothing if self.training else 0.0
        labels = batch.target.tokens
        if self.hmm:
            total, cross_entropy = self._mixture_loss(batch, smoothing)
        else:
            states, _ = self.decode(batch)
            total, cross_entropy = fused_cross_entropy(states, self.output_table, labels, smoothing)
        # Without smoothing, as on the dev set, the loss is the cross-entropy already.
        statistics = {"cross_entropy": (cross_entropy, len(labels))} if smoothing else {}
        return Loss(total, len(labels), {**statistics})

    def decode(self, batch: Pairs) -> tuple[Tensor, SourceContext]:
        """The state before each target token [N, D], for whole sentences at once."""
        source, target = batch
        encoded, length = self.encoder(source), target.mask.shape[1]
        context = SourceContext(target, encoded, source, source.attention_bias(encoded.dtype))
        # Padding comes last, so hiding the future hides it too.
        own = SelfContext(target, causal_bias(length, encoded))
        return self.decoder(target.delayed(1), target.positions, length, own, context), context

    def target_embeddings(self, tokens: Tensor) -> Tensor:
        return nn.functional.embedding(tokens, self._target_table[0])

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor]:
        words = np.arange(3, 11).reshape(2, 4) % len(self.output_table)
        batch = to_device(Pairs(Sentences.of([*words]), Sentences.of([*words])), device_of(self))
        labels = batch.target.tokens[:, None]
        if self.hmm:
            log_alignment, of_labels, _ = self.mixture_terms(batch)
            whole = (log_alignment + of_labels).logsumexp(1)
        else:
            whole = (self.decode(batch)[0] @ self.output_table.T).log_softmax(1).gather(1, labels)
        steps, row = [], labels.new_zeros(1, 1)
        previous, wanted = batch.target.delayed(1).view(2, 4, 1, 1), labels.view(2, 4)
        # Each sentence alone, which also shows an encoder that mixes the sentences of a batch.
        for index, source in enumerate(words):
            stepper = Stepper(self, to_device(Sentences.of([source]), labels.device))
            for token, label in zip(previous[index], wanted[index], strict=True):
                steps.append(stepper.step(token, row)[0, 0, label].clone())
        return whole.flatten(), torch.stack(steps)

    def source_side(self, source: Sentences, encoded: Tensor) -> Tensor:
        """[B, J, P]: each source position's part in the HMM output."""
        assert self.hmm
        return source.pad(self.hmm.source_side(encoded, source.tokens, self._source_table[0]))

    def mixture(self, batch: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """What the HMM output mixes: log a [B, I, J], and the sides [B, J, P] and [B, I, P]."""
        assert self.hmm
        source, target = batch
        states, context = self.decode(batch)
        delay = self.hmm.previous_word
        previous = self.target_embeddings(target.delayed(delay))
        previous = previous * (target.positions >= delay - 1)[:, None]  # Nothing before the start.
        return (
            self.hmm.prune(context.log_alignment),
            self.source_side(source, context.encoded),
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


class TransformerWithBpeDropout(Transformer):
    """A class of its own, because the trainer seeds a generator for each example of any model
    that has `augment`."""

    def __init__(self, settings: TransformerSettings, assets: Assets) -> None:
        super().__init__(settings, assets)
        bpe, (source, target) = settings.bpe, vocabularies(assets)
        of_target = bpe.dropout if bpe.target_dropout is None else bpe.target_dropout
        self._samplers = {
            "source": BpeDropout(source, bpe.dropout),
            "target": BpeDropout(target, of_target),
        }

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        return {side: each.sample(example[side], random) for side, each in self._samplers.items()}
