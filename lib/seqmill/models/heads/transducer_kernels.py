"""The transducer's loop over anti-diagonals as one Triton kernel. transducer_loss.py explains it.

One program takes one row through all its anti-diagonals. A thread reads the cell that its neighbour
wrote in the step before, so a barrier ends each step.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from seqmill.data.graphs.graph import NEVER

# With one stage, Triton fetches nothing from beyond a barrier.
LAUNCH = {"CELLS": 128, "num_warps": 4, "num_stages": 1}


def sum_lattice(first: Tensor, stays: Tensor, arrivals: Tensor) -> Tensor:
    steps, rows, width = stays.shape
    sums = torch.cat([first[None], torch.empty_like(stays)]).contiguous()
    lattice_sums[(rows,)](
        sums, stays.contiguous(), arrivals.contiguous(), NEVER, steps, rows, width, **LAUNCH
    )
    return sums


@triton.jit(do_not_specialize=["steps", "rows", "width"])
def lattice_sums(
    sums: tl.tensor,  # [steps + 1, rows, width]: the first is given, and the others are written.
    stays: tl.tensor,  # [steps, rows, width]
    arrivals: tl.tensor,  # [steps, rows, width]
    never: float,
    steps: int,
    rows: int,
    width: int,
    CELLS: tl.constexpr,
) -> None:
    size = tl.cast(rows, tl.int64) * width
    for step in range(steps):
        row = step * size + tl.program_id(0).to(tl.int64) * width
        for first in range(0, width, CELLS):
            cell = first + tl.arange(0, CELLS)
            inside, place = cell < width, row + cell
            own = tl.load(sums + place, inside, other=never) + tl.load(
                stays + place, inside, other=0.0
            )
            left = tl.load(sums + place - 1, inside & (cell > 0), other=never)
            left += tl.load(arrivals + place, inside, other=0.0)
            larger = tl.maximum(own, left)
            total = larger + tl.log(tl.exp(own - larger) + tl.exp(left - larger))
            tl.store(sums + size + place, total, inside)
        tl.debug_barrier()
