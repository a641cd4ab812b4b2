"""Each head's log probability of a labelling, as a sum over paths that are written out one by one.

`states` are the encoder's for one utterance, [frames, width].
"""

from collections import defaultdict
from functools import cache
from itertools import combinations_with_replacement, groupby, product

import numpy as np
import torch

from seqmill.data.text.bpe import END
from seqmill.data.text.units import FIRST_UNIT
from seqmill.models.heads.hmm import plain_log_lexicon

UNITS = 3
BLANK = UNITS


def labellings(longest):
    return [each for n in range(longest + 1) for each in product(range(UNITS), repeat=n)]


def log_sum(values):
    return np.logaddexp.reduce([-np.inf, *values])


def by_ctc(emissions):
    """For each labelling that has a path."""
    paths = defaultdict(list)
    for path in product(range(UNITS + 1), repeat=len(emissions)):
        labels = tuple(symbol for symbol, _ in groupby(path) if symbol != BLANK)
        paths[labels].append(emissions[range(len(path)), path].sum())
    return {labels: log_sum(scores) for labels, scores in paths.items()}


def next_symbol(head, states):
    """A function from a frame and the labels so far to the transducer's log probabilities."""

    @cache
    def scores(frame, before_last, last):
        mixed = sum(head.embedding.weight[[before_last, last]] * head.mixture).relu()
        joined = head.from_encoder(states[frame]) + head.from_predictor(mixed)
        return head.output(joined.tanh()).log_softmax(0).detach().numpy()

    return lambda frame, labels: scores(frame, *(BLANK, BLANK, *labels)[-2:])


def by_transducer(head, states, all_labels):
    scores, frames = next_symbol(head, states), range(len(states))

    def of_path(labels, times):
        """Each label is written in the frame that `times` gives it, before that frame's blank."""
        written = sum(scores(t, labels[:u])[labels[u]] for u, t in enumerate(times))
        counts = np.searchsorted(times, frames, "right")
        return written + sum(scores(t, labels[:u])[BLANK] for t, u in enumerate(counts))

    return {
        labels: log_sum(
            of_path(labels, times) for times in combinations_with_replacement(frames, len(labels))
        )
        for labels in all_labels
    }


@torch.no_grad()
def by_attention(head, states, all_labels):
    """The HMM output has a path for each choice of one frame for each token. A softmax has one."""
    count = len(all_labels)
    source = head.source(states.expand(count, -1, -1), torch.full([count], len(states)))
    target = head.collate([{"labels": np.array(labels, int)} for labels in all_labels])
    if head.hmm:
        log_alignment, *sides = head.mixture(source, target)
        scores = log_alignment[..., None] + plain_log_lexicon(*sides, head.output_table)
    else:
        logits = target.pad(head.decode(source, target)[0]) @ head.output_table.T
        scores = logits.log_softmax(2)[:, :, None]
    found = {}
    for labels, table in zip(all_labels, scores.numpy(), strict=True):  # [tokens, frames, V]
        tokens = [*(FIRST_UNIT + label for label in labels), END]
        paths = product(range(table.shape[1]), repeat=len(tokens))
        found[labels] = log_sum(table[range(len(tokens)), path, tokens].sum() for path in paths)
    return found
