"""The decoder, one token at a time, with a cache of keys and values.

Shapes: S sentences with K hypotheses each, so S * K rows, of which N are computed; V words.
"""

import torch
from torch import Tensor

from seqmill.models.heads.attention import AttentionHead, Source
from seqmill.models.heads.hmm import factorised_log_mixture, log_mixture, shifted_exp
from seqmill.models.heads.shortlist import Shortlist
from seqmill.models.layers.cache import Past
from seqmill.models.layers.transformer import SelfContext, SourceContext
from seqmill.models.scorers import Remaining, Rows, StepScorer


class Stepper(StepScorer):
    def __init__(
        self, head: AttentionHead, source: Source, is_careful: bool = True, best: int | None = None
    ) -> None:
        """Unless it `is_careful`, it makes no host sync. It then cannot mend an underflow in the
        HMM output, and only notes it. With `best`, it may score only a shortlist that holds so
        many of the best tokens."""
        self._head, self._position, self._is_careful = head, 0, is_careful
        (layout, encoded), table = source, head.output_table
        self._underflowed = encoded.new_zeros((), dtype=torch.bool)
        self._shortlist = None
        if best and not head.hmm and Shortlist.is_faster(table, best):
            self._shortlist = Shortlist(table, best)
        # By sentence. The hypotheses of a sentence share these.
        self._rows = Rows((len(layout.mask), 1))
        padding = layout.attention_bias(encoded.dtype)
        self._source = SourceContext(self._rows, encoded, layout, padding)
        if head.hmm:
            self._source_side = head.source_side(source)
            self._exp_source, _ = shifted_exp(self._source_side, table)
        # By computed row.
        self._past = Past()
        self._logits = encoded.new_empty(0)  # Reused: fresh memory of this size is slow to map.
        self._last_words = encoded.new_zeros(len(layout.mask), encoded.shape[1])

    def keep(self, remaining: Remaining) -> None:
        source = self._source
        source.bias = remaining.of(source.bias)
        for attention, pair in source.keys_and_values.items():
            source.keys_and_values[attention] = tuple(map(remaining.of, pair))
        if self._head.hmm:
            self._source_side = remaining.of(self._source_side)
            self._exp_source = remaining.of(self._exp_source)

    def is_spoilt(self) -> bool:
        return bool(self._underflowed)

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        rows = rows or Rows(tokens.shape)
        states = self._states(tokens, parents, rows)
        listed = self._shortlist.of(states) if self._shortlist else None
        self.blocks = rows.pad(listed[1]) if listed else None
        return rows.pad(listed[0]) if listed else self._log_probabilities(states)

    def _states(self, tokens: Tensor, parents: Tensor, rows: Rows) -> Tensor:
        """[N, ...]: the first half of a step, which is all below the vocabulary matrix."""
        tokens, parents = rows.pack(tokens), rows.pack(parents)
        if self._rows.places is not None:
            parents = self._rows.places[parents]
        self._source.layout = self._rows = rows
        self._past.advance(parents)
        positions = torch.full_like(tokens, self._position)
        self._position += 1
        own = SelfContext(rows, None, self._past)
        states = self._head.decoder(tokens, positions, self._position, own, self._source)
        if not (hmm := self._head.hmm):
            return states
        words = self._head.target_embeddings(tokens)
        previous = words if hmm.previous_word == 1 else self._last_words[parents]
        self._last_words = words
        return hmm.target_side(states, previous)

    def _log_probabilities(self, states: Tensor) -> Tensor:
        """[S, K, V]: the second half of a step."""
        hmm, table, states = self._head.hmm, self._head.output_table, self._rows.pad(states)
        if not hmm:
            logits = self._logits.resize_(*self._rows.shape, len(table))
            torch.mm(states.flatten(0, 1), table.T, out=logits.flatten(0, 1))
            return torch.log_softmax(logits, 2, out=logits)
        log_alignment = hmm.prune(self._source.log_alignment)
        if self._is_careful:
            return log_mixture(self._source_side, self._exp_source, states, log_alignment, table)
        scores, lost = factorised_log_mixture(self._exp_source, states, log_alignment, table)
        self._underflowed |= lost.any()
        return scores
