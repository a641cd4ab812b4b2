"""Forward-backward over the one graph that all utterances share, as a leaky HMM.

It computes with probabilities, rescaled at each frame. The leak keeps all of them within range.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.graphs.graph import Graph
from seqmill.models.hardware.kernels import kernel_works, trial_values

STEPS_AVERAGED = 100
LEAST_SHARE = 1e-12
TRIAL_LENGTHS = (6, 1, 4)


class SparseMatrix(nn.Module):
    """Multiplies by `embedding_bag`, which has less overhead than torch's sparse tensors."""

    columns: Tensor
    row_starts: Tensor
    row_lengths: Tensor
    values: Tensor

    def __init__(
        self, num_rows: int, rows: np.ndarray, columns: np.ndarray, values: np.ndarray
    ) -> None:
        super().__init__()
        order = rows.argsort(kind="stable")
        row_starts = rows[order].searchsorted(np.arange(num_rows))
        _keep(self, columns=columns[order], row_starts=row_starts, values=values[order])
        _keep(self, row_lengths=np.bincount(rows, minlength=num_rows))

    def arrays(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.row_starts, self.row_lengths, self.columns, self.values

    def multiplier(self) -> Callable[[Tensor], Tensor]:
        """From a dense matrix to the product. A loop over frames would feel each look-up."""
        columns, row_starts, values = self.columns, self.row_starts, self.values
        return lambda dense: torch.embedding_bag(
            dense, columns, row_starts, False, 0, False, values
        )[0]


class Denominator(nn.Module):
    """`sounds` has N states. At each frame a path makes one of 2N moves: it enters a state and
    takes the sound's first output, or stays in one and takes the second."""

    outputs: Tensor
    start: Tensor
    final: Tensor
    leak: Tensor
    by_arcs_in: Tensor
    by_arcs_out: Tensor

    def __init__(self, sounds: Graph, num_outputs: int, leak: float) -> None:
        super().__init__()
        count, (source, target) = len(sounds.labels), sounds.arcs.T
        self.num_states, self.num_arcs = count, len(source)
        states, moves = np.arange(count), np.arange(2 * count)
        outputs = np.concatenate([2 * sounds.labels, 2 * sounds.labels + 1])
        move, origin = np.concatenate([target, count + states]), np.concatenate([source, states])
        weights = np.concatenate([np.exp(sounds.weights), np.ones(count)])
        self.to_moves = SparseMatrix(2 * count, move, origin, weights)
        self.to_origins = SparseMatrix(count, origin, move, weights)
        self.to_outputs = SparseMatrix(num_outputs, outputs, moves, np.ones(2 * count))
        _keep(self, outputs=outputs, start=np.exp(sounds.start), final=np.exp(sounds.final))
        _keep(self, leak=leak * usual_shares(sounds))
        _keep(
            self,  # The orders in which the Triton kernels take the states.
            by_arcs_in=np.bincount(target, minlength=count).argsort(kind="stable"),
            by_arcs_out=np.bincount(source, minlength=count).argsort(kind="stable"),
        )

    @torch.no_grad()
    def forward_backward(self, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """As that of `Numerators`. The scores must lie within about 30 of zero."""

        def trial() -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
            shape = max(TRIAL_LENGTHS), len(TRIAL_LENGTHS), scores.shape[2]
            [values] = trial_values(shape, device=scores.device)
            inputs = values, torch.tensor(TRIAL_LENGTHS, device=scores.device)
            return self._by_kernels(*inputs), self._by_torch(*inputs)

        if kernel_works("LF-MMI's denominator", scores, (self.num_states, self.num_arcs), trial):
            return self._by_kernels(scores, lengths)
        return self._by_torch(scores, lengths)

    def _by_kernels(self, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        from seqmill.models.heads import graph_kernels as kernels

        (num_frames, batch_size, num_outputs), num_states = scores.shape, self.num_states
        emissions, lengths = scores.exp().contiguous(), lengths.long().contiguous()
        sizes = batch_size, num_states, num_outputs

        # The kernels leave the frames after an utterance's end as they are here.
        moves = scores.new_zeros(num_frames, batch_size, 2, num_states)
        after_moves = scores.new_zeros(num_frames, batch_size, 1, num_states)
        scales = scores.new_ones(num_frames, batch_size)

        alphas = self.leak.repeat(batch_size, 1)
        kernels.denominator_forward[(batch_size,)](
            *(emissions, lengths, *self.to_moves.arrays(), self.by_arcs_in, self.outputs),
            *(self.start, self.leak, alphas, moves, scales, *sizes),
            ARCS=kernels.ARCS_PER_TILE,
            **kernels.LAUNCH,
        )
        ending = (alphas * self.final).sum(dim=1)
        betas, onwards = self.final / ending[:, None], scores.new_empty(batch_size, 2 * num_states)
        kernels.denominator_backward[(batch_size,)](
            *(emissions, lengths, *self.to_origins.arrays(), self.by_arcs_out, self.outputs),
            *(self.leak, scales, betas, onwards, after_moves, *sizes),
            ARCS=kernels.ARCS_PER_TILE,
            **kernels.LAUNCH,
        )
        shares = moves.mul_(after_moves).flatten(2)
        occupancies = torch.zeros_like(emissions).index_add_(2, self.outputs, shares)
        return scales.log().sum(dim=0) + ending.log(), occupancies

    def _by_torch(self, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        by_output = scores.exp().transpose(1, 2).contiguous()
        emissions = by_output.index_select(1, self.outputs)  # [time, 2N, batch]
        moves, scales = self._forward(emissions)
        last = moves[lengths - 1, :, :, torch.arange(len(lengths), device=scores.device)].sum(1)
        last = last / last.sum(dim=1, keepdim=True) + self.leak  # [batch, N]
        ending = last @ self.final
        is_real = torch.arange(len(scores), device=scores.device)[:, None] < lengths
        totals = scales.log().where(is_real, 0).sum(dim=0) + ending.log()
        return totals, self._backward(emissions, moves, scales, lengths, ending).transpose(1, 2)

    def _forward(self, emissions: Tensor) -> tuple[Tensor, Tensor]:
        """The weight of the paths up to each move [time, 2, N, batch], and its sum by frame."""
        num_frames, _, batch_size = emissions.shape
        moves = emissions.new_empty(num_frames, 2, self.num_states, batch_size)
        scales = emissions.new_empty(num_frames, batch_size)
        alpha = leak = self.leak[:, None].repeat(1, batch_size)
        to_moves = self.to_moves.multiplier()
        frames = zip(emissions, moves.flatten(1, 2), *moves.unbind(1), scales, strict=True)
        for frame, (emission, move, enters, stays, scale) in enumerate(frames):
            arriving = to_moves(alpha)
            if frame == 0:
                arriving[: self.num_states] += self.start[:, None]
            torch.mul(arriving, emission, out=move)
            alpha = enters + stays
            alpha = torch.addcdiv(leak, alpha, torch.sum(alpha, dim=0, out=scale))
        return moves, scales

    def _backward(
        self, emissions: Tensor, moves: Tensor, scales: Tensor, lengths: Tensor, ending: Tensor
    ) -> Tensor:
        """Occupancies [time, outputs, batch]. An utterance's beta is zero until its last frame."""
        beta, ends, occupancies = torch.zeros_like(moves[0, 0]), set(lengths.tolist()), []
        to_outputs, to_origins = self.to_outputs.multiplier(), self.to_origins.multiplier()
        leak, frames = self.leak, zip(emissions, moves.flatten(1, 2), scales, strict=True)
        for length, (emission, move, scale) in reversed(list(enumerate(frames, 1))):
            if length in ends:
                beta.addr_(self.final, (lengths == length) / ending)
            beta.add_(leak @ beta).div_(scale)
            after_move = torch.cat([beta, beta])
            occupancies.append(to_outputs(move.mul_(after_move)))
            beta = to_origins(after_move.mul_(emission))
        return torch.stack(occupancies[::-1])


def usual_shares(sounds: Graph) -> np.ndarray:
    """Each state's mean share over the first steps of a walk that stays as often as it moves."""
    (source, target), weights = sounds.arcs.T, np.exp(sounds.weights)
    shares, total = np.exp(sounds.start, dtype=float), np.zeros(len(sounds.labels))
    for _ in range(STEPS_AVERAGED):
        shares /= shares.sum()
        total += shares
        shares += np.bincount(target, shares[source] * weights, len(shares))
    return np.maximum(total / STEPS_AVERAGED, LEAST_SHARE)


def _keep(module: nn.Module, **arrays: np.ndarray) -> None:
    """As buffers, which follow the module to its device and are no part of its weights."""
    for name, array in arrays.items():
        typed = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        module.register_buffer(name, torch.from_numpy(typed), persistent=False)
