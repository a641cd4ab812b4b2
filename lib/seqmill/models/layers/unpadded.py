"""Attention on a GPU with no padding at all, by torch's flash attention for variable lengths.

Shapes: N query tokens and M key tokens in all sentences together, H heads of size E.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from seqmill.models.hardware.devices import to_device
from seqmill.models.hardware.kernels import passes_check, trial_values
from seqmill.models.layers.packing import Sentences

# For longer queries torch 2.14 turns to cuDNN even if that is switched off, and cuDNN builds a
# plan for each new shape.
LONGEST_SENTENCE = 128


def can_attend_unpadded(queries: Tensor, size: int, of_queries: Sentences) -> bool:
    """Flash attention takes only half precision, and heads of some sizes."""
    return (
        queries.dtype in (torch.float16, torch.bfloat16)
        and size % 8 == 0
        and size <= 128
        and of_queries.mask.shape[1] <= LONGEST_SENTENCE
        and passes_check(
            "torch's attention without padding",
            queries,
            size,
            partial(_trial, size, queries.dtype, queries.device),
        )
    )


def attend_unpadded(
    parts: tuple[Tensor, ...], of_queries: Sentences, of_keys: Sentences, is_causal: bool
) -> Tensor:
    """[N, H * E], from queries [N, H, E] and keys and values [M, H, E]."""
    from torch.nn.attention.varlen import varlen_attn  # The trial finds out if it is missing.

    # Autocast does not reach this operator, and a user's projection may end in float32.
    queries, keys, values = (part.to(parts[0].dtype) for part in parts)
    starts = of_queries.starts, of_keys.starts
    longest = of_queries.mask.shape[1], of_keys.mask.shape[1]
    window = (-1, 0) if is_causal else (-1, -1)  # How far a query sees to the left and right
    attended = varlen_attn(queries, keys, values, *starts, *longest, window_size=window)
    assert isinstance(attended, Tensor)
    return attended.flatten(1)


def _trial(size: int, half: torch.dtype, device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    """Outputs and gradients of both methods, for causal attention and attention to a source."""
    target, source = (
        to_device(Sentences.of([np.zeros(length, int) for length in lengths]), device)
        for lengths in ((3, 9, 1), (6, 2, 5))
    )
    found: list[Tensor] = []
    expected: list[Tensor] = []
    for of_keys, is_causal in ((target, True), (source, False)):
        shapes = [(len(target.tokens), 2, size)] * 2 + [(len(of_keys.tokens), 2, 2, size)]
        gradient, queries, pairs = trial_values(*shapes, device=device)
        leaves = queries.requires_grad_(), pairs.requires_grad_()
        keys, values = pairs.to(half).unbind(1)  # Views, as in the model
        unpadded = attend_unpadded((queries.to(half), keys, values), target, of_keys, is_causal)
        (padded_queries,) = target.to_heads(queries.flatten(1), 2, size)
        padded_keys, padded_values = of_keys.to_heads(pairs.flatten(1), 2, size)
        bias = None if is_causal else of_keys.attention_bias(queries.dtype)
        padded = scaled_dot_product_attention(
            padded_queries, padded_keys, padded_values, bias, is_causal=is_causal
        )
        for results, output in ((found, unpadded), (expected, target.from_heads(padded))):
            output = output.float().view_as(gradient)
            results += [output.detach(), *torch.autograd.grad(output, leaves, gradient)]
    return found, expected
