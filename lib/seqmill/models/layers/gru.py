"""The loop over time of a GRU that resets its state before the matrix product. torch's and cuDNN's
reset it afterwards.

Shapes: T steps, P cells side by side, B rows, W the width. Gates are the reset gate, then the
update gate, which is the share of the old state that is kept.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from seqmill.models.hardware.devices import at_least_float32, without_autocast
from seqmill.models.hardware.kernels import kernel_works, trial_values
from seqmill.models.layers.recurrence import Recurrence


def gru_states(
    inputs: tuple[Tensor, Tensor], weights: tuple[Tensor, Tensor], state: Tensor, *, is_relu: bool
) -> Tensor:
    """[T, P, B, W] from the first `state` [P, B, W], in float32 even in mixed precision.

    `inputs` are what is not recurrent in the gates [T, P, B, 2W] and the candidate [T, P, B, W].
    `weights` are [P, W, 2W] and [P, W, W]. The candidate passes through ReLU or tanh.
    """
    like, width = inputs[0], state.shape[2]
    trial = partial(_trial, width, like.dtype, like.device, is_relu)
    steps = _by_kernels if kernel_works("the GRU", like, (width, is_relu), trial) else _by_torch
    with without_autocast(like.device):
        return steps(*inputs, *weights, at_least_float32(state), is_relu)


def _by_torch(
    to_gates: Tensor,
    to_candidate: Tensor,
    gate_weight: Tensor,
    candidate_weight: Tensor,
    state: Tensor,
    is_relu: bool,
) -> Tensor:
    gates, candidate = Recurrence(to_gates, gate_weight), Recurrence(to_candidate, candidate_weight)
    activation, states = torch.relu if is_relu else torch.tanh, []
    for _ in range(len(to_gates)):
        reset, update = gates(state.to(to_gates)).sigmoid().to(state).chunk(2, dim=-1)
        proposed = activation(candidate((reset * state).to(to_gates))).to(state)
        states.append(state := proposed.lerp(state, update))
    return torch.stack(states)


def _by_kernels(*arguments: object) -> Tensor:
    from seqmill.models.layers.gru_kernels import Steps

    return Steps.apply(*arguments)


def _trial(
    width: int, dtype: torch.dtype, device: torch.device, is_relu: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """The kernels' and the plain code's results and gradients, on a few random steps."""
    rows = (3, 2, 2)  # [T, P, B]
    to_gates, to_candidate, *weights, state, direction = trial_values(
        *((*rows, 2 * width), (*rows, width), (2, width, 2 * width), (2, width, width)),
        *((*rows[1:], width), (*rows, width)),
        device=device,
    )
    if is_relu:  # Away from 0, where rounding would switch the slope.
        to_candidate = to_candidate + 2 * to_candidate.sign()

    def results(steps: Callable[..., Tensor], dtype: torch.dtype) -> list[Tensor]:
        inputs = to_gates.to(dtype), to_candidate.to(dtype)
        leaves = [*inputs, *(each / width**0.5 / 4 for each in weights), state]
        leaves = [leaf.detach().requires_grad_() for leaf in leaves]
        states = steps(*leaves, is_relu)
        return [states, *torch.autograd.grad((states * direction).sum(), leaves)]

    return results(_by_kernels, dtype), results(_by_torch, torch.float32)
