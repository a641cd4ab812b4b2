"""The LSTM's loop over time on a GPU: one matrix product and one Triton kernel for each frame.

A kernel's threads each work on cells of their own, and no kernel writes what it also reads, so
there is nothing to synchronise. Sizes are not compiled in, so a new shape compiles nothing.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

CELLS_PER_PROGRAM = 256
SIZES = ["frame", "batch_size", "num_cells", "mask_size"]


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2 / (1 + tl.exp(-2 * x)) - 1


@triton.jit(do_not_specialize=SIZES)
def lstm_forward(
    from_inputs: tl.tensor,  # [time, batch, 4, cells]
    from_hidden: tl.tensor,  # [batch, 4, cells]: the recurrent term of this frame.
    peepholes: tl.tensor,  # [3, cells]
    masks: tl.tensor,  # [time, batch, 3, mask_size]
    gates: tl.tensor,  # Written: [time, batch, 4, cells], after the nonlinearities.
    cells: tl.tensor,  # [time + 1, batch, cells]: row `frame` is read, and the next one written.
    hidden: tl.tensor,  # Written: [time, batch, cells]
    frame: int,
    batch_size: int,
    num_cells: int,
    mask_size: int,
    BLOCK: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)  # In [batch, cells].
    utterance, cell = place // num_cells, place % num_cells
    inside = utterance < batch_size
    row = tl.cast(frame, tl.int64) * batch_size + utterance
    at_gate, at_cell = row * 4 * num_cells + cell, row * num_cells + cell

    own, recurrent = from_inputs + at_gate, from_hidden + utterance * 4 * num_cells + cell
    i = tl.load(own, inside).to(tl.float32) + tl.load(recurrent, inside).to(tl.float32)
    own, recurrent = own + num_cells, recurrent + num_cells
    f = tl.load(own, inside).to(tl.float32) + tl.load(recurrent, inside).to(tl.float32)
    own, recurrent = own + num_cells, recurrent + num_cells
    o = tl.load(own, inside).to(tl.float32) + tl.load(recurrent, inside).to(tl.float32)
    own, recurrent = own + num_cells, recurrent + num_cells
    g = tl.load(own, inside).to(tl.float32) + tl.load(recurrent, inside).to(tl.float32)
    mask = masks + row * 3 * mask_size + cell % mask_size
    mask_i, mask_f = tl.load(mask, inside), tl.load(mask + mask_size, inside)
    mask_o = tl.load(mask + 2 * mask_size, inside)

    before = tl.load(cells + at_cell, inside)
    i = tl.sigmoid(i + before * tl.load(peepholes + cell))
    f = tl.sigmoid(f + before * tl.load(peepholes + num_cells + cell))
    g = _tanh(g)
    after = mask_f * f * before + mask_i * i * g
    o = tl.sigmoid(o + after * tl.load(peepholes + 2 * num_cells + cell))

    tl.store(gates + at_gate, i, inside)
    tl.store(gates + at_gate + num_cells, f, inside)
    tl.store(gates + at_gate + 2 * num_cells, o, inside)
    tl.store(gates + at_gate + 3 * num_cells, g, inside)
    tl.store(cells + (row + batch_size) * num_cells + cell, after, inside)
    tl.store(hidden + at_cell, mask_o * o * _tanh(after), inside)


@triton.jit(do_not_specialize=SIZES)
def lstm_backward(
    d_hidden: tl.tensor,  # [time, batch, cells]: the gradient from the layer above.
    d_recurrent: tl.tensor,  # [batch, cells]: that from the next frame's gates.
    d_after: tl.tensor,  # [batch, cells]: that of this frame's cells, from the next frame.
    peepholes: tl.tensor,
    masks: tl.tensor,
    gates: tl.tensor,
    cells: tl.tensor,
    d_gates: tl.tensor,  # Written: [time, batch, 4, cells], before the nonlinearities.
    d_before: tl.tensor,  # Written: the `d_after` of the frame before.
    frame: int,
    batch_size: int,
    num_cells: int,
    mask_size: int,
    BLOCK: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    utterance, cell = place // num_cells, place % num_cells
    inside = utterance < batch_size
    row = tl.cast(frame, tl.int64) * batch_size + utterance
    at_gate, at_cell = row * 4 * num_cells + cell, row * num_cells + cell

    i = tl.load(gates + at_gate, inside)
    f = tl.load(gates + at_gate + num_cells, inside)
    o = tl.load(gates + at_gate + 2 * num_cells, inside)
    g = tl.load(gates + at_gate + 3 * num_cells, inside)
    mask = masks + row * 3 * mask_size + cell % mask_size
    kept_i, kept_f = i * tl.load(mask, inside), f * tl.load(mask + mask_size, inside)
    kept_o = o * tl.load(mask + 2 * mask_size, inside)
    before = tl.load(cells + at_cell, inside)
    squashed = _tanh(tl.load(cells + (row + batch_size) * num_cells + cell, inside))

    d_h = tl.load(d_hidden + at_cell, inside).to(tl.float32)
    d_h += tl.load(d_recurrent + place, inside).to(tl.float32)
    d_o = d_h * squashed * kept_o * (1 - o)
    d_c = tl.load(d_after + place, inside) + d_h * kept_o * (1 - squashed * squashed)
    d_c += d_o * tl.load(peepholes + 2 * num_cells + cell)
    d_i = d_c * g * kept_i * (1 - i)
    d_f = d_c * before * kept_f * (1 - f)
    by_peepholes = d_i * tl.load(peepholes + cell) + d_f * tl.load(peepholes + num_cells + cell)

    tl.store(d_gates + at_gate, d_i, inside)
    tl.store(d_gates + at_gate + num_cells, d_f, inside)
    tl.store(d_gates + at_gate + 2 * num_cells, d_o, inside)
    tl.store(d_gates + at_gate + 3 * num_cells, d_c * kept_i * (1 - g * g), inside)
    tl.store(d_before + place, d_c * kept_f + by_peepholes, inside)


def run_steps(
    from_inputs: Tensor,
    weight: Tensor,
    peepholes: Tensor,
    projection: Tensor,
    bias: Tensor,
    masks: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Takes what `_Steps` in lstm.py takes, and gives the hidden values, the gates and the cells.

    Matrix products are in the type of `from_inputs`, while gates and cells stay in float32. The
    recurrent projection and the gates' weights are multiplied into one matrix. That is more
    arithmetic than applying them in turn, but saves a launch for each frame.
    """
    weight, projection, bias = (each.to(from_inputs.dtype) for each in (weight, projection, bias))
    # The recurrent input of the first frame is zero, and so lacks the projection's bias.
    later = from_inputs[1:] + (weight * bias).sum(dim=1, dtype=weight.dtype)
    from_inputs = torch.cat([from_inputs[:1], later])
    # A user's dropout layer may rely on broadcasting, but a kernel would read beyond its masks.
    masks = masks.expand(*from_inputs.shape[:2], 3, -1)
    return _Steps.apply(from_inputs, weight @ projection, peepholes.float(), masks.float())


class _Steps(torch.autograd.Function):
    """An LSTM with peepholes and no projection. `weight` is [4 * cells, cells]."""

    @staticmethod
    def forward(
        context: Any, from_inputs: Tensor, weight: Tensor, peepholes: Tensor, masks: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        from_inputs, peepholes, masks = map(Tensor.contiguous, (from_inputs, peepholes, masks))
        (num_frames, batch_size, _), num_cells = from_inputs.shape, weight.shape[1]
        gates = peepholes.new_empty(num_frames, batch_size, 4, num_cells)
        cells = peepholes.new_zeros(num_frames + 1, batch_size, num_cells)
        hidden = from_inputs.new_empty(num_frames, batch_size, num_cells)
        from_hidden = from_inputs.new_zeros(batch_size, 4 * num_cells)

        step = lstm_forward[(triton.cdiv(batch_size * num_cells, CELLS_PER_PROGRAM),)]
        tensors = from_inputs, from_hidden, peepholes, masks, gates, cells, hidden
        sizes, weight_t = (batch_size, num_cells, masks.shape[3]), weight.T
        for frame in range(num_frames):
            if frame > 0:
                torch.mm(hidden[frame - 1], weight_t, out=from_hidden)
            step(*tensors, frame, *sizes, CELLS_PER_PROGRAM)

        context.save_for_backward(weight, peepholes, masks, gates, cells, hidden)
        context.mark_non_differentiable(gates, cells)
        context.set_materialize_grads(False)
        return hidden, gates, cells

    @staticmethod
    def backward(context: Any, d_hidden: Tensor, *_: None) -> tuple[Tensor | None, ...]:
        weight, peepholes, masks, gates, cells, hidden = context.saved_tensors
        num_frames, batch_size, num_cells = hidden.shape
        d_hidden = d_hidden.contiguous()
        d_gates = hidden.new_empty(num_frames, batch_size, 4 * num_cells)
        d_recurrent = hidden.new_zeros(batch_size, num_cells)
        d_after, d_before = cells.new_zeros(cells.shape[1:]), cells.new_empty(cells.shape[1:])

        step = lstm_backward[(triton.cdiv(batch_size * num_cells, CELLS_PER_PROGRAM),)]
        tensors = peepholes, masks, gates, cells, d_gates
        sizes = batch_size, num_cells, masks.shape[3]
        for frame in reversed(range(num_frames)):
            step(
                d_hidden, d_recurrent, d_after, *tensors, d_before, frame, *sizes, CELLS_PER_PROGRAM
            )
            d_after, d_before = d_before, d_after
            if frame > 0:
                torch.mm(d_gates[frame], weight, out=d_recurrent)

        d_i, d_f, d_o, _d_g = d_gates.chunk(4, dim=2)
        seen = ((d_i, cells[:-1]), (d_f, cells[:-1]), (d_o, cells[1:]))
        return (
            d_gates,
            d_gates[1:].flatten(0, 1).T @ hidden[:-1].flatten(0, 1),
            torch.stack([(gradient * cell).sum(dim=(0, 1)) for gradient, cell in seen]),
            None,
        )
