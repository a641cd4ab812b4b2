"""The transducer's sum over all alignments (Graves, 2012).

An alignment is a path through the cells (t, u): a blank goes to the next frame t, and a label to
the next position u. All cells with the same t + u are computed at once, as one anti-diagonal.

Shapes: B utterances of at most T frames and U labels; D = T + U anti-diagonals.
"""

from typing import Any

import torch
from torch import Tensor, nn

from seqmill.data.graphs.graph import NEVER
from seqmill.models.hardware.kernels import kernel_works, trial_values


def transducer_losses(blanks: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
    """[B]: -log P(labels). `blanks` and `labels` [B, T, U + 1] are each cell's log probabilities
    of the blank and of its next label. `frames` and `lengths` [B] are the real T and U."""
    _, most_frames, width = blanks.shape
    u = torch.arange(width, device=blanks.device)
    t = (
        torch.arange(most_frames + width - 1, device=blanks.device)[:, None, None] - u
    )  # [D, 1, U + 1]
    is_real, is_last = (t >= 0) & (t < frames[:, None]), u == lengths[:, None]
    rows = t.clamp(0, most_frames - 1).expand(-1, len(blanks), -1)
    stays, moves = (each.transpose(0, 1).gather(0, rows) for each in (blanks, labels))
    # After its end an utterance waits at no cost, so that all end on the last anti-diagonal.
    waits = torch.where(is_last & (t >= frames[:, None]), 0, NEVER).to(blanks.dtype)
    stays = stays.where(is_real & (u <= lengths[:, None]), waits)
    moves = moves.where(is_real & (u < lengths[:, None]), NEVER)
    return -_PathSum.apply(stays, moves, is_last)


class _PathSum(torch.autograd.Function):
    """[B]: the log of the sum over all paths. Its gradient is how likely each step is taken."""

    @staticmethod
    def forward(ctx: Any, stays: Tensor, moves: Tensor, is_last: Tensor) -> Tensor:
        is_first = torch.arange(is_last.shape[1], device=is_last.device).expand_as(is_last) == 0
        by_kernel = kernel_works("the transducer loss", stays, None, lambda: _trial(stays.device))
        # The backward sums are the forward sums of the mirrored lattice, so one loop does both.
        sums = (_sum_paths_by_kernel if by_kernel else _sum_paths)(
            torch.cat([is_first, is_last.flip(1)]).to(stays.dtype).log().clamp(min=NEVER),
            torch.cat([stays, stays.flip(0, 2)], dim=1),
            torch.cat([_shifted(moves, 1), moves.flip(0, 2)], dim=1),
        )
        before, mirrored = sums.chunk(2, dim=1)  # [D + 1, B, U + 1] each
        after = mirrored.flip(0, 2)
        totals = after[0, :, 0]
        before = before[:-1] - totals[:, None]
        shares = (before + stays + after[1:], before + moves + _shifted(after[1:], -1))
        ctx.save_for_backward(*(each.exp_() for each in shares))
        return totals.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        stays, moves = ctx.saved_tensors
        return stays * gradient[:, None], moves * gradient[:, None], None


def _shifted(values: Tensor, steps: int) -> Tensor:
    return nn.functional.pad(values, (steps, -steps), value=NEVER)


def _sum_paths(first: Tensor, stays: Tensor, arrivals: Tensor) -> Tensor:
    """[D + 1, rows, U + 1]: the sums on each anti-diagonal, given those on the `first`. A cell is
    reached from its own position by `stays`, and from the one before by `arrivals`."""
    sums = first.new_full((len(stays) + 1, len(first), first.shape[1] + 1), NEVER)
    own, left = sums[..., 1:].unbind(), sums[..., :-1].unbind()
    own[0].copy_(first)
    for step, (stay, arrival) in enumerate(zip(stays, arrivals, strict=True)):
        torch.logaddexp(own[step] + stay, left[step] + arrival, out=own[step + 1])
    return sums[..., 1:]


def _sum_paths_by_kernel(first: Tensor, stays: Tensor, arrivals: Tensor) -> Tensor:
    from seqmill.models.heads.transducer_kernels import sum_lattice

    return sum_lattice(first, stays, arrivals)


def _trial(device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    """The rows are longer than the kernel has threads."""
    first, stays, arrivals = trial_values((3, 300), (9, 3, 300), (9, 3, 300), device=device)
    return [_sum_paths_by_kernel(first, stays, arrivals)], [_sum_paths(first, stays, arrivals)]
