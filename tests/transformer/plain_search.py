"""What the tests of search compare it with."""

import numpy as np
import torch

from seqmill.data.text.bpe import END
from seqmill.models.heads.hmm import plain_log_lexicon


@torch.no_grad()
def next_words(model, source, prefix):
    """[V], computed over the whole prefix with no cache."""
    pair = model.collate([{"source": source, "target": np.array([*prefix, END])}])
    encoded = model.encode(pair.source)
    if model.hmm:
        log_alignment, *sides = model.mixture(encoded, pair.target)
        lexicon = plain_log_lexicon(*sides, model.output_table)[0, -1]
        return (log_alignment[0, -1, :, None] + lexicon).logsumexp(0)
    states, _ = model.decode(encoded, pair.target)
    return (model.output_table @ states[-1]).log_softmax(0)


@torch.inference_mode()
def hypotheses_of(search, examples):
    """For each example, in one batch: the tokens and the log probability of each hypothesis."""
    found = search.hypotheses(examples, range(len(examples)))
    return [[hypothesis[:2] for hypothesis in each] for each in found]
