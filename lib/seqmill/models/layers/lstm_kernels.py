"""The LSTM's loop over time on a GPU: one Triton kernel for each frame, with its matrix product.

Each program works on a tile of utterances and cells of its own, and no kernel writes what it also
reads, so there is nothing to synchronise. A new shape of a batch compiles nothing.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

UTTERANCES, CELLS, TERMS = tl.constexpr(32), tl.constexpr(16), tl.constexpr(64)
"""A program's tile, and how many terms of a product it sums at a time."""
# Triton loads weights in wide words if it may know that the number of cells divides by 16.
SIZES = ["frame", "batch_size", "mask_size"]


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    return 2 / (1 + tl.exp(-2 * x)) - 1


@triton.jit
def _tile() -> Any:
    """This program's utterances [UTTERANCES, 1] and cells [1, CELLS]."""
    utterance = tl.program_id(1).to(tl.int64) * UTTERANCES + tl.arange(0, UTTERANCES)
    return utterance[:, None], (tl.program_id(0) * CELLS + tl.arange(0, CELLS))[None, :]


@triton.jit
def _product(
    rows: tl.tensor, has_row: tl.tensor, columns: tl.tensor, has_column: tl.tensor, length: int
) -> tl.tensor:
    """[UTTERANCES, CELLS] in float32. `rows` and `columns` point to vectors of this length."""
    total = tl.zeros((UTTERANCES, CELLS), tl.float32)
    for start in range(0, length, TERMS):
        term = start + tl.arange(0, TERMS)
        left = tl.load(rows + term[None, :], has_row & (term < length)[None, :], 0.0)
        right = tl.load(columns + term[:, None], has_column & (term < length)[:, None], 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    return total


@triton.jit(do_not_specialize=SIZES)
def lstm_forward(
    from_inputs: tl.tensor,  # [time, batch, 4, cells]
    weight: tl.tensor,  # [4, cells, cells]
    peepholes: tl.tensor,  # [3, cells]
    masks: tl.tensor,  # [time, batch, 3, mask_size]
    gates: tl.tensor,  # Written: [time, batch, 4, cells], after the nonlinearities.
    cells: tl.tensor,  # [time + 1, batch, cells]: row `frame` is read, and the next one written.
    hidden: tl.tensor,  # The same.
    frame: int,
    batch_size: int,
    num_cells: int,
    mask_size: int,
) -> None:
    utterance, cell = _tile()
    has_row, has_cell = utterance < batch_size, cell < num_cells
    inside = has_row & has_cell
    row = tl.cast(frame, tl.int64) * batch_size + utterance
    at_gate, at_cell = row * 4 * num_cells + cell, row * num_cells + cell

    own, last = from_inputs + at_gate, hidden + row * num_cells
    columns, gate_size = weight + cell * num_cells, num_cells * num_cells
    i = _product(last, has_row, columns, has_cell, num_cells)
    i += tl.load(own, inside).to(tl.float32)
    f = _product(last, has_row, columns + gate_size, has_cell, num_cells)
    f += tl.load(own + num_cells, inside).to(tl.float32)
    o = _product(last, has_row, columns + 2 * gate_size, has_cell, num_cells)
    o += tl.load(own + 2 * num_cells, inside).to(tl.float32)
    g = _product(last, has_row, columns + 3 * gate_size, has_cell, num_cells)
    g += tl.load(own + 3 * num_cells, inside).to(tl.float32)
    mask = masks + row * 3 * mask_size + cell % mask_size
    mask_i, mask_f = tl.load(mask, inside), tl.load(mask + mask_size, inside)
    mask_o = tl.load(mask + 2 * mask_size, inside)

    before = tl.load(cells + at_cell, inside)
    i = tl.sigmoid(i + before * tl.load(peepholes + cell, has_cell))
    f = tl.sigmoid(f + before * tl.load(peepholes + num_cells + cell, has_cell))
    g = tanh(g)
    after = mask_f * f * before + mask_i * i * g
    o = tl.sigmoid(o + after * tl.load(peepholes + 2 * num_cells + cell, has_cell))

    tl.store(gates + at_gate, i, inside)
    tl.store(gates + at_gate + num_cells, f, inside)
    tl.store(gates + at_gate + 2 * num_cells, o, inside)
    tl.store(gates + at_gate + 3 * num_cells, g, inside)
    tl.store(cells + (row + batch_size) * num_cells + cell, after, inside)
    tl.store(hidden + (row + batch_size) * num_cells + cell, mask_o * o * tanh(after), inside)


@triton.jit(do_not_specialize=SIZES)
def lstm_backward(
    d_hidden: tl.tensor,  # [time, batch, cells]: the gradient from the layer above.
    transposed: tl.tensor,  # The weight, as [cells, 4 * cells].
    d_after: tl.tensor,  # [batch, cells]: that of this frame's cells, from the next frame.
    peepholes: tl.tensor,
    masks: tl.tensor,
    gates: tl.tensor,
    cells: tl.tensor,
    d_gates: tl.tensor,  # [time + 1, batch, 4, cells]: row `frame` is written, and the next read.
    d_before: tl.tensor,  # Written: the `d_after` of the frame before.
    frame: int,
    batch_size: int,
    num_cells: int,
    mask_size: int,
) -> None:
    utterance, cell = _tile()
    has_row, has_cell = utterance < batch_size, cell < num_cells
    inside, place = has_row & has_cell, utterance * num_cells + cell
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
    squashed = tanh(tl.load(cells + (row + batch_size) * num_cells + cell, inside))

    later, columns = d_gates + (row + batch_size) * 4 * num_cells, transposed + cell * 4 * num_cells
    d_h = _product(later, has_row, columns, has_cell, 4 * num_cells)
    d_h += tl.load(d_hidden + at_cell, inside).to(tl.float32)
    d_o = d_h * squashed * kept_o * (1 - o)
    d_c = tl.load(d_after + place, inside) + d_h * kept_o * (1 - squashed * squashed)
    d_c += d_o * tl.load(peepholes + 2 * num_cells + cell, has_cell)
    d_i = d_c * g * kept_i * (1 - i)
    d_f = d_c * before * kept_f * (1 - f)
    by_peepholes = d_i * tl.load(peepholes + cell, has_cell)
    by_peepholes += d_f * tl.load(peepholes + num_cells + cell, has_cell)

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
    arithmetic than applying them in turn, but leaves one launch for each frame.
    """
    weight, projection, bias = (each.to(from_inputs.dtype) for each in (weight, projection, bias))
    # The recurrent input of the first frame is zero, and so lacks the projection's bias.
    later = from_inputs[1:] + (weight * bias).sum(dim=1, dtype=weight.dtype)
    from_inputs = torch.cat([from_inputs[:1], later])
    # A user's dropout layer may rely on broadcasting, but a kernel would read beyond its masks.
    masks = masks.expand(*from_inputs.shape[:2], 3, -1)
    return _Steps.apply(from_inputs, weight @ projection, peepholes.float(), masks.float())


def _grid(batch_size: int, num_cells: int) -> tuple[int, int]:
    return triton.cdiv(num_cells, CELLS.value), triton.cdiv(batch_size, UTTERANCES.value)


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
        hidden = from_inputs.new_zeros(cells.shape)

        step = lstm_forward[_grid(batch_size, num_cells)]
        tensors = from_inputs, weight.contiguous(), peepholes, masks, gates, cells, hidden
        for frame in range(num_frames):
            step(*tensors, frame, batch_size, num_cells, masks.shape[3])

        context.save_for_backward(weight, peepholes, masks, gates, cells, hidden)
        context.mark_non_differentiable(gates, cells)
        context.set_materialize_grads(False)
        return hidden[1:], gates, cells

    @staticmethod
    def backward(context: Any, d_hidden: Tensor, *_: None) -> tuple[Tensor | None, ...]:
        weight, peepholes, masks, gates, cells, hidden = context.saved_tensors
        num_frames, batch_size, num_cells = d_hidden.shape
        d_gates = hidden.new_zeros(num_frames + 1, batch_size, 4 * num_cells)
        d_after, d_before = cells.new_zeros(cells.shape[1:]), cells.new_empty(cells.shape[1:])

        step = lstm_backward[_grid(batch_size, num_cells)]
        first = d_hidden.contiguous(), weight.T.contiguous()
        tensors = peepholes, masks, gates, cells, d_gates
        for frame in reversed(range(num_frames)):
            step(*first, d_after, *tensors, d_before, frame, batch_size, num_cells, masks.shape[3])
            d_after, d_before = d_before, d_after

        d_gates = d_gates[:-1]
        d_i, d_f, d_o, _d_g = d_gates.chunk(4, dim=2)
        seen = ((d_i, cells[:-1]), (d_f, cells[:-1]), (d_o, cells[1:]))
        return (
            d_gates,
            d_gates.flatten(0, 1).T @ hidden[:-1].flatten(0, 1),
            torch.stack([(gradient * cell).sum(dim=(0, 1)) for gradient, cell in seen]),
            None,
        )
