"""The Transformer: its encoder and the attention head."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.text.bpe_dropout import BpeDropout
from seqmill.data.views.subwords import SubwordPair
from seqmill.models.encoders.transformer import Encoder
from seqmill.models.hardware.devices import device_of, to_device
from seqmill.models.heads.attention import AttentionHead, Source
from seqmill.models.heads.stepper import Stepper
from seqmill.models.layers.packing import Sentences
from seqmill.models.layers.transformer import word_table
from seqmill.models.model import Loss, Model


class Pairs(NamedTuple):
    source: Sentences
    target: Sentences


class Transformer(AttentionHead, Model):
    length_fields = ("source", "target")
    merges_batches = True
    size_settings = "`model.width`, `model.feed_forward`, `model.layers` or `bpe.size`"
    origin_remedy = (
        f"{Model.origin_remedy} It also keeps its `model.output` and `model.hmm.source_word`."
    )

    def __init__(self, settings: Any, assets: Assets) -> None:
        super().__init__()
        model, self.words = settings.model, SubwordPair(settings, assets)
        source, target = self.words.source, self.words.target
        output_width = model.hmm.width or model.width

        output_table = target_table = source_table = word_table(len(target), model.width)
        if source is not target or not model.tie_embeddings:
            source_table = word_table(len(source), model.width)
        if output_width != model.width or not model.tie_embeddings:
            output_table = word_table(len(target), output_width)
        self.encoder = Encoder(source_table, model)
        self.add_decoder(model, target_table, output_table, source_table)

    def collate(self, examples: Sequence[Example]) -> Pairs:
        return Pairs(*(Sentences.of([pair[side] for pair in examples]) for side in Pairs._fields))

    def forward(self, batch: Pairs, state: Tensor | None = None) -> Loss:
        return self.attention_loss(self.encode(batch.source), batch.target)

    def encode(self, source: Sentences) -> Source:
        return Source(source, self.encoder(source))

    def step_scorer(self, examples: Sequence[Example], **options: Any) -> Stepper:
        source = to_device(Sentences.of([each["source"] for each in examples]), device_of(self))
        return Stepper(self, self.encode(source), **options)

    def source_posteriors(self, pairs: Sequence[Example]) -> np.ndarray:
        """[B, I, J]: with the HMM output, how likely each source position wrote each token."""
        source, target = to_device(self.collate(pairs), device_of(self))
        log_alignment, of_labels, _ = self.mixture_terms(self.encode(source), target)
        return target.pad((log_alignment + of_labels).softmax(1)).cpu().numpy()

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor]:
        words = np.arange(3, 11).reshape(2, 4) % len(self.output_table)
        both = to_device(Sentences.of([*words]), device_of(self))
        steps, row = [], both.tokens.new_zeros(1, 1)
        previous, wanted = both.delayed(1).view(2, 4, 1, 1), both.tokens.view(2, 4)
        # Each sentence alone, which also shows an encoder that mixes the sentences of a batch.
        for index, source in enumerate(words):
            stepper = self.step_scorer([{"source": source}])
            for token, label in zip(previous[index], wanted[index], strict=True):
                steps.append(stepper.step(token, row)[0, 0, label].clone())
        return self.label_scores(self.encode(both), both), torch.stack(steps)


class TransformerWithBpeDropout(Transformer):
    """A class of its own, because the trainer seeds a generator for each example of any model
    that has `augment`."""

    def __init__(self, settings: Any, assets: Assets) -> None:
        super().__init__(settings, assets)
        bpe = settings.bpe
        of_target = bpe.dropout if bpe.target_dropout is None else bpe.target_dropout
        self._samplers = {
            "source": BpeDropout(self.words.source, bpe.dropout),
            "target": BpeDropout(self.words.target, of_target),
        }

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        return {side: each.sample(example[side], random) for side, each in self._samplers.items()}


def build_transformer(settings: Any, assets: Assets) -> Transformer:
    has_dropout = settings.bpe.dropout or settings.bpe.target_dropout
    return (TransformerWithBpeDropout if has_dropout else Transformer)(settings, assets)
