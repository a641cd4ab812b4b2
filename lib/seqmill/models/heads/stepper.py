"""The decoder, one token at a time, with a cache of keys and values.

Shapes: S sentences with K hypotheses each, so S * K rows, of which N are computed; V words.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from seqmill.models.ensemble import log_mean_exp
from seqmill.models.heads.hmm import factorised_log_mixture, log_mixture, shifted_exp
from seqmill.models.heads.shortlist import Shortlist
from seqmill.models.layers.cache import Past, Remaining
from seqmill.models.layers.packing import Sentences, split_heads
from seqmill.models.layers.transformer import Linear, SelfContext, SourceContext

if TYPE_CHECKING:
    from seqmill.models.transformer import Transformer


@contextmanager
def weights_by_column(model: nn.Module) -> Iterator[None]:
    """Within this block the linear layers hold the same weights, stored column by column.

    A CPU multiplies the few rows of a search step by them faster, which soon repays the copy.
    """
    weights = [layer.weight for layer in model.modules() if type(layer) in (Linear, nn.Linear)]
    by_row = {weight: weight.data for weight in weights if isinstance(weight, nn.Parameter)}
    try:
        with torch.inference_mode(False):
            for weight, values in by_row.items():
                weight.data = values.T.contiguous().T
        yield
    finally:
        for weight, values in by_row.items():
            weight.data = values


class Rows(NamedTuple):
    """Which hypotheses a step computes. As a layout, it makes those of a sentence the K queries
    of one attention."""

    shape: tuple[int, ...]  # (S, K)
    chosen: Tensor | None = None  # [N], or all rows
    places: Tensor | None = None  # [S * K], each row's place among the chosen, or any place

    @classmethod
    def unfinished(cls, finished: Tensor) -> "Rows":
        """On a GPU this is all rows, as picking some would make the host wait."""
        if not finished.is_cpu or not finished.any():
            return cls(finished.shape)
        is_open = ~finished.flatten()
        return cls(finished.shape, is_open.nonzero()[:, 0], (is_open.cumsum(0) - 1).clamp_(min=0))

    def pack(self, values: Tensor) -> Tensor:
        """[S, K, ...] -> [N, ...]."""
        values = values.flatten(0, 1)
        return values if self.chosen is None else values.index_select(0, self.chosen)

    def pad(self, values: Tensor) -> Tensor:
        """[N, ...] -> [S, K, ...]. The rows that were left out repeat others."""
        values = values if self.places is None else values.index_select(0, self.places)
        return values.unflatten(0, self.shape)

    def to_heads(self, projected: Tensor, heads: int, size: int) -> tuple[Tensor, ...]:
        return split_heads(self.pad(projected), heads, size)

    def from_heads(self, attended: Tensor) -> Tensor:
        return self.pack(attended.transpose(1, 2).flatten(2))


class Stepper:
    def __init__(self, model: "Transformer", source: Sentences, is_careful: bool = True) -> None:
        """Unless it `is_careful`, it never waits for a GPU. It then cannot mend an underflow in the
        HMM output, and only notes it in `underflowed`."""
        self._model, self._position, self._is_careful = model, 0, is_careful
        encoded = model.encoder(source)
        self.underflowed = encoded.new_zeros((), dtype=torch.bool)
        # By sentence. The hypotheses of a sentence share these.
        self._rows = Rows((len(source.mask), 1))
        padding = source.attention_bias(encoded.dtype)
        self._source = SourceContext(self._rows, encoded, source, padding)
        if model.hmm:
            self._source_side = model.source_side(source, encoded)
            self._exp_source, _ = shifted_exp(self._source_side, model.output_table)
        # By computed row.
        self._past = Past()
        self._logits = encoded.new_empty(0)  # Reused: fresh memory of this size is slow to map.
        self._last_words = encoded.new_zeros(len(source.mask), encoded.shape[1])

    def keep(self, remaining: Remaining) -> None:
        """Go on with these sentences only."""
        source = self._source
        source.bias = remaining.of(source.bias)
        for attention, pair in source.keys_and_values.items():
            source.keys_and_values[attention] = tuple(map(remaining.of, pair))
        if self._model.hmm:
            self._source_side = remaining.of(self._source_side)
            self._exp_source = remaining.of(self._exp_source)

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        """[S, K, V]: the log probabilities of what follows `tokens` [S, K].

        `parents` [S, K] are the rows of the previous step that the tokens continue.
        """
        return self.log_probabilities(self.states(tokens, parents, rows or Rows(tokens.shape)))

    def states(self, tokens: Tensor, parents: Tensor, rows: Rows) -> Tensor:
        """[N, ...]: the first half of a step, which is all below the vocabulary matrix."""
        tokens, parents = rows.pack(tokens), rows.pack(parents)
        if self._rows.places is not None:
            parents = self._rows.places[parents]
        self._source.layout = self._rows = rows
        self._past.advance(parents)
        positions = torch.full_like(tokens, self._position)
        self._position += 1
        own = SelfContext(rows, None, self._past)
        states = self._model.decoder(tokens, positions, self._position, own, self._source)
        if not (hmm := self._model.hmm):
            return states
        words = self._model.target_embeddings(tokens)
        previous = words if hmm.previous_word == 1 else self._last_words[parents]
        self._last_words = words
        return hmm.target_side(states, previous)

    def log_probabilities(self, states: Tensor) -> Tensor:
        """[S, K, V]: the second half of a step."""
        hmm, table, states = self._model.hmm, self._model.output_table, self._rows.pad(states)
        if not hmm:
            logits = self._logits.resize_(*self._rows.shape, len(table))
            torch.mm(states.flatten(0, 1), table.T, out=logits.flatten(0, 1))
            return torch.log_softmax(logits, 2, out=logits)
        log_alignment = hmm.prune(self._source.log_alignment)
        if self._is_careful:
            return log_mixture(self._source_side, self._exp_source, states, log_alignment, table)
        scores, lost = factorised_log_mixture(self._exp_source, states, log_alignment, table)
        self.underflowed |= lost.any()
        return scores


class EnsembleStepper:
    """Steps one or more models together, and averages their probabilities."""

    def __init__(
        self,
        models: Sequence["Transformer"],
        source: Sentences,
        is_careful: bool,
        shortlist: Shortlist | None,
    ) -> None:
        """A `shortlist` is for a single model with a softmax output."""
        self._steppers = [Stepper(model, source, is_careful) for model in models]
        self._shortlist = shortlist

    def underflowed(self) -> bool:
        return bool(torch.stack([stepper.underflowed for stepper in self._steppers]).any())

    def keep(self, remaining: Remaining) -> None:
        for stepper in self._steppers:
            stepper.keep(remaining)

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows) -> tuple[Tensor, Tensor | None]:
        """All log probabilities [S, K, V], or those of a shortlist with its blocks of words."""
        if self._shortlist is None:
            return log_mean_exp([each.step(tokens, parents, rows) for each in self._steppers]), None
        (stepper,) = self._steppers
        states = stepper.states(tokens, parents, rows)
        if listed := self._shortlist.of(states):
            return rows.pad(listed[0]), rows.pad(listed[1])
        return stepper.log_probabilities(states), None
