"""The GRU's loop over time on a GPU: two matrix products and two Triton kernels for each step.

Each thread works on values of its own, and no kernel writes what it also reads. The shapes are
those of gru.py, and `size` is P * B * W.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from seqmill.models.layers.lstm_kernels import tanh

VALUES_PER_PROGRAM = 256
SIZES = ["step", "size", "width"]


@triton.jit
def _places(step: int, size: int, width: int, BLOCK: tl.constexpr) -> Any:
    """In [P, B, W], in [T, P, B, W], of the reset gate in [T, P, B, 2W], and which are inside."""
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    at = tl.cast(step, tl.int64) * size + place
    return place, at, 2 * at - at % width, place < size


@triton.jit
def _activated(gate: tl.tensor, candidate: tl.tensor, inside: tl.tensor, is_relu: int) -> Any:
    """The update gate and the proposed state, from pointers to their inputs."""
    raw = tl.load(candidate, inside).to(tl.float32)
    proposed = tl.where(is_relu != 0, tl.where(raw < 0, 0.0, raw), tanh(raw))
    return tl.sigmoid(tl.load(gate, inside).to(tl.float32)), proposed


@triton.jit(do_not_specialize=SIZES)
def gru_reset(
    gates: tl.tensor,  # [T, P, B, 2W], before the sigmoid.
    states: tl.tensor,  # [T + 1, P, B, W]
    reset_states: tl.tensor,  # Written: [T, P, B, W]
    step: int,
    size: int,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    _, at, at_gate, inside = _places(step, size, width, BLOCK)
    reset = tl.sigmoid(tl.load(gates + at_gate, inside).to(tl.float32))
    tl.store(reset_states + at, reset * tl.load(states + at, inside), inside)


@triton.jit(do_not_specialize=[*SIZES, "is_relu"])
def gru_update(
    gates: tl.tensor,
    candidates: tl.tensor,  # [T, P, B, W], before the activation.
    states: tl.tensor,  # Row `step` is read, and the next one written.
    rounded_states: tl.tensor,  # Written: the same in the type of the matrix products.
    is_relu: int,
    step: int,
    size: int,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    _, at, at_gate, inside = _places(step, size, width, BLOCK)
    update, proposed = _activated(gates + at_gate + width, candidates + at, inside, is_relu)
    after = proposed + update * (tl.load(states + at, inside) - proposed)
    tl.store(states + at + size, after, inside)
    tl.store(rounded_states + at + size, after, inside)


@triton.jit(do_not_specialize=[*SIZES, "is_relu"])
def gru_update_backward(
    gates: tl.tensor,
    candidates: tl.tensor,
    states: tl.tensor,
    d_states: tl.tensor,  # [T, P, B, W]: the gradient from the layer above.
    d_carried: tl.tensor,  # [P, B, W]: that from the next step, but for its gates,
    d_by_gates: tl.tensor,  # and that through them.
    d_gates: tl.tensor,  # Written, for the update gate.
    d_candidates: tl.tensor,  # Written.
    d_kept: tl.tensor,  # Written: [P, B, W], the gradient of the old state where it is kept.
    is_relu: int,
    step: int,
    size: int,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    place, at, at_gate, inside = _places(step, size, width, BLOCK)
    update, proposed = _activated(gates + at_gate + width, candidates + at, inside, is_relu)
    slope = tl.where(is_relu != 0, tl.where(proposed > 0, 1.0, 0.0), 1 - proposed * proposed)
    d_after = tl.load(d_states + at, inside) + tl.load(d_carried + place, inside)
    d_after += tl.load(d_by_gates + place, inside).to(tl.float32)
    d_update = d_after * (tl.load(states + at, inside) - proposed) * update * (1 - update)
    tl.store(d_gates + at_gate + width, d_update, inside)
    tl.store(d_candidates + at, d_after * (1 - update) * slope, inside)
    tl.store(d_kept + place, d_after * update, inside)


@triton.jit(do_not_specialize=SIZES)
def gru_reset_backward(
    gates: tl.tensor,
    states: tl.tensor,
    d_reset_state: tl.tensor,  # [P, B, W]
    d_kept: tl.tensor,
    d_gates: tl.tensor,  # Written, for the reset gate.
    d_carried: tl.tensor,  # Written, for the step before.
    step: int,
    size: int,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    place, at, at_gate, inside = _places(step, size, width, BLOCK)
    reset = tl.sigmoid(tl.load(gates + at_gate, inside).to(tl.float32))
    d_before = tl.load(d_reset_state + place, inside).to(tl.float32) * reset
    tl.store(d_gates + at_gate, d_before * tl.load(states + at, inside) * (1 - reset), inside)
    tl.store(d_carried + place, d_before + tl.load(d_kept + place, inside), inside)


class Steps(torch.autograd.Function):
    """Takes and gives what `_by_torch` in gru.py does."""

    @staticmethod
    def forward(
        context: Any,
        to_gates: Tensor,
        to_candidate: Tensor,
        gate_weight: Tensor,
        candidate_weight: Tensor,
        state: Tensor,
        is_relu: bool,
    ) -> Tensor:
        gate_weight, candidate_weight = gate_weight.to(to_gates), candidate_weight.to(to_gates)
        gates = to_gates.clone(memory_format=torch.contiguous_format)
        candidates = to_candidate.clone(memory_format=torch.contiguous_format)
        states = state.new_empty(len(gates) + 1, *state.shape)
        rounded, reset_states = gates.new_empty(states.shape), torch.empty_like(candidates)
        states[0], rounded[0] = state, state

        grid = (triton.cdiv(state.numel(), VALUES_PER_PROGRAM),)
        sizes = state.numel(), state.shape[2], VALUES_PER_PROGRAM
        for step in range(len(gates)):
            gates[step].baddbmm_(rounded[step], gate_weight)
            gru_reset[grid](gates, states, reset_states, step, *sizes)
            candidates[step].baddbmm_(reset_states[step], candidate_weight)
            gru_update[grid](gates, candidates, states, rounded, int(is_relu), step, *sizes)

        context.save_for_backward(
            gate_weight, candidate_weight, gates, candidates, states, rounded, reset_states
        )
        context.launch = grid, sizes, int(is_relu)
        return states[1:]

    @staticmethod
    def backward(context: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        gate_weight, candidate_weight, gates, candidates, states, rounded, reset_states = (
            context.saved_tensors
        )
        (grid, sizes, is_relu), d_states = context.launch, d_states.contiguous()
        d_gates, d_candidates = torch.empty_like(gates), torch.empty_like(candidates)
        d_carried, d_kept = torch.zeros_like(states[0]), torch.empty_like(states[0])
        d_by_gates, d_reset_state = torch.zeros_like(rounded[0]), torch.empty_like(rounded[0])

        read = gates, candidates, states, d_states, d_carried, d_by_gates
        for step in reversed(range(len(gates))):
            gru_update_backward[grid](*read, d_gates, d_candidates, d_kept, is_relu, step, *sizes)
            torch.bmm(d_candidates[step], candidate_weight.mT, out=d_reset_state)
            gru_reset_backward[grid](
                gates, states, d_reset_state, d_kept, d_gates, d_carried, step, *sizes
            )
            torch.bmm(d_gates[step], gate_weight.mT, out=d_by_gates)

        pairs = (rounded[:-1], d_gates), (reset_states, d_candidates)
        d_weights = (torch.einsum("tpbi,tpbo->pio", *pair) for pair in pairs)
        return d_gates, d_candidates, *d_weights, d_carried + d_by_gates, None
