"""What one update and one decoded token cost on the pretend GPU."""

from copy import deepcopy
from itertools import pairwise
from pkgutil import resolve_name
from unittest.mock import patch

import torch

from tests.gpu.pretend import GPU, pretend_gpu
from tests.gpu.workloads import first_update

_GENERATE = ("transformers:GenerationMixin", "_update_model_kwargs_for_generation")
TOKEN_STEPS = {
    "transformer": ("seqmill.models.heads.stepper:Stepper", "step"),
    "char-rnn": ("seqmill.search.replies.sampling:Sampler", "step"),
    "huggingface-translation": _GENERATE,
    "huggingface-dialogue": _GENERATE,
    "huggingface-speech": _GENERATE,
}
"""For each family that decodes token by token, a method that is called once for each token."""


def count_update(workload, work, half=torch.bfloat16):
    """The `Counts` of the second update. The first one also sets up the optimizer."""
    with pretend_gpu() as counts:
        trainer = workload.trainer(work, GPU, half)
        batches = first_update(trainer)
        for _ in range(2):
            counts.clear()
            trainer.update(batches, 1e-4)
        return counts


def count_tokens(workload):
    """For each step of a search but the last, its launches and its waits, as two Counters."""
    owner, name = TOKEN_STEPS[workload.family.name]
    step, before_steps = getattr(resolve_name(owner), name), []

    def counted_step(*arguments, **options):
        before_steps.append(deepcopy(counts))
        return step(*arguments, **options)

    with pretend_gpu() as counts, patch.object(resolve_name(owner), name, counted_step):
        workload.outputs(GPU)
    return [
        (after.launches - before.launches, after.waits - before.waits)
        for before, after in pairwise(before_steps)
    ]
