"""The decoder, one token at a time, with a cache of keys and values.

Shapes: S sentences with K hypotheses each, so R = S * K rows; V words.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from seqmill.families.transformer.hmm import log_mixture, shifted_exp
from seqmill.families.transformer.layers import Past, SelfContext, SourceContext
from seqmill.families.transformer.packing import Sentences
from seqmill.networks.ensemble import log_mean_exp

if TYPE_CHECKING:
    from seqmill.families.transformer.model import Transformer


class _Groups(NamedTuple):
    """A layout in which every `size` rows are the queries of one attention."""

    size: int

    def pad(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (-1, self.size))

    def pack(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1)


class Stepper:
    def __init__(self, model: "Transformer", source: Sentences) -> None:
        self._model, self._position = model, 0
        encoded = model.encoder(source)
        # By sentence. The hypotheses of a sentence share these, as K queries of one attention.
        padding = source.attention_bias(encoded.dtype)
        self._source = SourceContext(_Groups(1), encoded, source, padding)
        if model.hmm:
            self._source_side = source.pad(model.hmm.from_encoder(encoded))
            self._exp_source, _ = shifted_exp(self._source_side, model.output_table)
        # By row.
        self._past = Past(torch.empty(0))
        self._logits = encoded.new_empty(0)  # Reused: fresh memory of this size is slow to map.
        self._last_words = encoded.new_zeros(len(source.mask), encoded.shape[1])

    def keep_sentences(self, kept: Tensor) -> None:
        """Go on with these sentences only."""
        source = self._source
        source.bias = source.bias[kept]
        for attention, (keys, values) in source.keys_and_values.items():
            source.keys_and_values[attention] = keys[kept], values[kept]
        if self._model.hmm:
            self._source_side, self._exp_source = self._source_side[kept], self._exp_source[kept]

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        """[S, K, V]: the log probabilities of what follows `tokens` [S, K].

        `parents` [S, K] are the rows of the previous step that the tokens continue.
        """
        rows, tokens, parents = tokens.shape, tokens.flatten(), parents.flatten()
        self._past.parents, self._source.layout = parents, _Groups(rows[1])
        positions = torch.full_like(tokens, self._position)
        self._position += 1
        own = SelfContext(_Groups(1), None, self._past)
        states = self._model.decoder(tokens, positions, self._position, own, self._source)  # [R, D]

        hmm, table = self._model.hmm, self._model.output_table
        if not hmm:
            logits = torch.mm(states, table.T, out=self._logits.resize_(len(states), len(table)))
            return torch.log_softmax(logits, 1, out=logits).unflatten(0, rows)
        words = self._model.target_embeddings(tokens)
        previous = words if hmm.previous_word == 1 else self._last_words[parents]
        self._last_words = words
        log_alignment = hmm.prune(self._source.log_alignment)
        target_side = hmm.target_side(states, previous).unflatten(0, rows)
        return log_mixture(self._source_side, self._exp_source, target_side, log_alignment, table)


class EnsembleStepper:
    """Steps one or more models together, and averages their probabilities."""

    def __init__(self, models: Sequence["Transformer"], source: Sentences) -> None:
        self._steppers = [Stepper(model, source) for model in models]

    def keep_sentences(self, kept: Tensor) -> None:
        for stepper in self._steppers:
            stepper.keep_sentences(kept)

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        return log_mean_exp([stepper.step(tokens, parents) for stepper in self._steppers])
