"""The decoder, one token at a time, with a cache of keys and values.

Shapes: S sentences with K hypotheses each, so R = S * K rows; V words.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from seqmill.families.transformer.cache import Past, Remaining
from seqmill.families.transformer.hmm import factorised_log_mixture, log_mixture, shifted_exp
from seqmill.families.transformer.layers import SelfContext, SourceContext
from seqmill.families.transformer.packing import Sentences, split_heads
from seqmill.networks.ensemble import log_mean_exp

if TYPE_CHECKING:
    from seqmill.families.transformer.model import Transformer


class _Groups(NamedTuple):
    """A layout in which every `size` rows are the queries of one attention."""

    size: int

    def to_heads(self, projected: Tensor, heads: int, size: int) -> tuple[Tensor, ...]:
        return split_heads(projected.unflatten(0, (-1, self.size)), heads, size)

    def from_heads(self, attended: Tensor) -> Tensor:
        return attended.transpose(1, 2).flatten(2).flatten(0, 1)


class Stepper:
    def __init__(self, model: "Transformer", source: Sentences, is_careful: bool = True) -> None:
        """Unless it `is_careful`, it never waits for a GPU. It then cannot mend an underflow in the
        HMM output, and only notes it in `underflowed`."""
        self._model, self._position, self._is_careful = model, 0, is_careful
        encoded = model.encoder(source)
        self.underflowed = encoded.new_zeros((), dtype=torch.bool)
        # By sentence. The hypotheses of a sentence share these, as K queries of one attention.
        padding = source.attention_bias(encoded.dtype)
        self._source = SourceContext(_Groups(1), encoded, source, padding)
        self._past = Past()
        if model.hmm:
            self._source_side = source.pad(model.hmm.from_encoder(encoded))
            self._exp_source, _ = shifted_exp(self._source_side, model.output_table)
        # By row.
        self._logits = encoded.new_empty(0)  # Reused: fresh memory of this size is slow to map.
        self._last_words = encoded.new_zeros(len(source.mask), encoded.shape[1])

    def keep(self, remaining: Remaining) -> None:
        """Go on with these sentences only."""
        self._past.keep(remaining)
        source = self._source
        source.bias = remaining.of(source.bias)
        for attention, pair in source.keys_and_values.items():
            source.keys_and_values[attention] = tuple(map(remaining.of, pair))
        if self._model.hmm:
            self._source_side = remaining.of(self._source_side)
            self._exp_source = remaining.of(self._exp_source)

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        """[S, K, V]: the log probabilities of what follows `tokens` [S, K].

        `parents` [S, K] are the rows of the previous step that the tokens continue.
        """
        self._past.advance(parents)
        rows, tokens, parents = tokens.shape, tokens.flatten(), parents.flatten()
        self._source.layout = _Groups(rows[1])
        positions = torch.full_like(tokens, self._position)
        self._position += 1
        own = SelfContext(self._source.layout, None, self._past)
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
        if self._is_careful:
            source_side, exp_source = self._source_side, self._exp_source
            return log_mixture(source_side, exp_source, target_side, log_alignment, table)
        scores, lost = factorised_log_mixture(self._exp_source, target_side, log_alignment, table)
        self.underflowed |= lost.any()
        return scores


class EnsembleStepper:
    """Steps one or more models together, and averages their probabilities."""

    def __init__(
        self, models: Sequence["Transformer"], source: Sentences, is_careful: bool
    ) -> None:
        self._steppers = [Stepper(model, source, is_careful) for model in models]

    def underflowed(self) -> bool:
        return bool(torch.stack([stepper.underflowed for stepper in self._steppers]).any())

    def keep(self, remaining: Remaining) -> None:
        for stepper in self._steppers:
            stepper.keep(remaining)

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        return log_mean_exp([stepper.step(tokens, parents) for stepper in self._steppers])
