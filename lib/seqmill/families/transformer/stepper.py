"""The decoder, one token at a time, with a cache of keys and values.

Shapes: S sentences with K hypotheses each, so R = S * K rows; T steps so far; H heads of size E.
"""

import torch
from torch import Tensor

from seqmill.families.transformer.hmm import log_mixture, shifted_exp
from seqmill.families.transformer.layers import SelfAttention
from seqmill.families.transformer.model import Transformer
from seqmill.families.transformer.packing import Sentences


class Stepper:
    def __init__(self, model: Transformer, source: Sentences) -> None:
        self._model = model
        encoded = model.encoder(source)
        layers = model.decoder.layers
        # By sentence. The hypotheses of a sentence share these, as K queries of one attention.
        self._padding = source.attention_bias(encoded.dtype)
        self._source = [layer.cross_attention.keys_and_values(encoded, source) for layer in layers]
        if model.hmm:
            self._source_side = source.pad(model.hmm.from_encoder(encoded))
            self._exp_source, _ = shifted_exp(self._source_side, model.output_table)
        # By row.
        width = encoded.shape[1]
        self._past = [encoded.new_empty(0, len(source.mask), 2 * width) for _ in layers]
        self._logits = encoded.new_empty(0)  # Reused: fresh memory of this size is slow to map.
        self._last_words = encoded.new_zeros(len(source.mask), width)

    def keep_sentences(self, kept: Tensor) -> None:
        """Go on with these sentences only."""
        self._padding = self._padding[kept]
        self._source = [(keys[kept], values[kept]) for keys, values in self._source]
        if self._model.hmm:
            self._source_side, self._exp_source = self._source_side[kept], self._exp_source[kept]

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        """[S, K, V]: the log probabilities of what follows `tokens` [S, K].

        `parents` [S, K] are the rows of the previous step that the tokens continue.
        """
        decoder, position = self._model.decoder, len(self._past[0])
        rows, parents = tokens.shape, parents.flatten()
        states = decoder.embedding(tokens.flatten(), position, position + 1)  # [R, D]
        for index, layer in enumerate(decoder.layers):
            states = self._attend_to_past(layer.self_attention, index, states, parents)
            attention, (keys, values) = layer.cross_attention, self._source[index]
            projected = attention.query(attention.norm(states)).unflatten(0, rows)
            (queries,) = attention.split_heads(projected)
            context = attention.attend(queries, keys, values, self._padding)
            states = layer.feed_forward(attention.add_to(states, context.flatten(0, 1)))
        states = decoder.norm(states)

        hmm, table = self._model.hmm, self._model.output_table
        if not hmm:
            logits = torch.mm(states, table.T, out=self._logits.resize_(len(states), len(table)))
            return torch.log_softmax(logits, 1, out=logits).unflatten(0, rows)
        words = decoder.embedding.table[tokens.flatten()]
        previous = words if hmm.previous_word == 1 else self._last_words[parents]
        self._last_words = words
        log_alignment = hmm.prune(attention.log_alignment(queries, keys, self._padding))
        target_side = hmm.target_side(states, previous).unflatten(0, rows)
        return log_mixture(self._source_side, self._exp_source, target_side, log_alignment, table)

    def _attend_to_past(
        self, attention: SelfAttention, index: int, states: Tensor, parents: Tensor
    ) -> Tensor:
        width = states.shape[1]
        projected = attention.query_key_value(attention.norm(states))  # [R, 3 * D]
        # Time comes first, so that following the parents and appending cost a single copy.
        past = states.new_empty(len(self._past[index]) + 1, len(states), 2 * width)
        torch.index_select(self._past[index], 1, parents, out=past[:-1])
        past[-1] = projected[:, width:]
        self._past[index] = past
        (queries,) = attention.split_heads(projected[:, None, :width])  # [R, H, 1, E]
        keys, values = attention.split_heads(past.transpose(0, 1))  # [R, H, T, E]
        return attention.add_to(states, attention.attend(queries, keys, values, None)[:, 0])
