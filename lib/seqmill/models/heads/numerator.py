"""Forward-backward over a batch of graphs, one for each utterance.

It computes with logarithms: the paths that end in time may be less likely than others, halfway
through a long utterance, by more than any float could scale.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from seqmill.data.graphs.graph import NEVER, Graph
from seqmill.models.hardware.devices import to_device
from seqmill.models.hardware.kernels import kernel_works, trial_values

# Smaller terms change no sum, and their exponential is many times slower.
NEGLIGIBLE = -60.0


class Numerators(NamedTuple):
    """All graphs as one of S states, and then the same reversed, so one loop runs both passes."""

    utterances: Tensor
    """[S]: whose each state is."""
    outputs: Tensor
    """[S]"""
    start: Tensor
    """[2S]"""
    sources: Tensor
    """[most arcs into a state, 2S]"""
    weights: Tensor
    """Of those arcs. They are NEVER where a state has fewer."""
    first_states: Tensor
    """[batch + 1]: where each utterance's states begin, and then S."""

    @classmethod
    def of(cls, graphs: Sequence[Graph]) -> Self:
        sizes = [len(graph.labels) for graph in graphs]
        first_states = np.cumsum([0, *sizes])
        *offsets, count = first_states
        moved = (g._replace(arcs=g.arcs + at) for g, at in zip(graphs, offsets, strict=True))
        whole = Graph(*map(np.concatenate, zip(*moved, strict=True)))
        arcs = np.concatenate([whole.arcs, whole.arcs[:, ::-1] + count])
        order = arcs[:, 1].argsort(kind="stable")
        source, target = arcs[order].T
        rank = np.arange(len(target)) - target.searchsorted(target)  # Among a state's arcs.
        sources = np.zeros((rank.max() + 1, 2 * count), np.int64)
        weights = np.full(sources.shape, NEVER, np.float32)
        sources[rank, target], weights[rank, target] = source, np.tile(whole.weights, 2)[order]
        utterances = np.arange(len(graphs)).repeat(sizes)
        start = np.concatenate([whole.start, whole.final])
        arrays = utterances, whole.labels, start, sources, weights, first_states
        return cls(*map(torch.from_numpy, arrays))

    @torch.no_grad()
    def forward_backward(self, scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """For scores [time, batch, outputs], the logarithm of each utterance's sum over paths,
        and the occupancies, which are its gradient."""
        if kernel_works("LF-MMI's numerator", scores, None, lambda: _trial(scores.device)):
            return self._forward_backward(scores, lengths, self._sum_paths_by_kernel)
        return self._forward_backward(scores, lengths, self._sum_paths)

    def _forward_backward(
        self, scores: Tensor, lengths: Tensor, sum_paths: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        num_frames, batch_size, num_outputs = scores.shape
        columns = (self.utterances * num_outputs + self.outputs).expand(num_frames, -1)
        emitted = scores.flatten(1).gather(1, columns)  # [time, S]
        frames = torch.arange(num_frames, device=scores.device)[:, None]
        frames_left = lengths[self.utterances] - 1 - frames
        mirrored = frames_left.clamp(min=0)

        sums = sum_paths(torch.cat([emitted, emitted.gather(0, mirrored)], dim=1), lengths)
        forward, backward = sums.chunk(2, dim=1)
        through = forward + backward.gather(0, mirrored) - emitted
        is_own = self.utterances == torch.arange(batch_size, device=scores.device)[:, None]
        totals = through[0].where(is_own, NEVER).logsumexp(dim=1)

        shares = (through - totals[self.utterances]).clamp_(NEGLIGIBLE, 1).exp_()
        occupancies = scores.new_zeros(num_frames, batch_size * num_outputs)
        occupancies = occupancies.scatter_add_(1, columns, shares).view(scores.shape)
        # Dividing removes the rounding that a long utterance's large logarithms bring.
        occupancies *= (frames < lengths)[..., None] / occupancies.sum(dim=2, keepdim=True)
        return totals, occupancies

    def _sum_paths_by_kernel(self, emitted: Tensor, lengths: Tensor) -> Tensor:
        """As `_sum_paths`, except in the frames after an utterance's end."""
        from seqmill.models.heads.graph_kernels import LAUNCH, numerator_sums

        emitted, sums = emitted.contiguous(), emitted.clone(memory_format=torch.contiguous_format)
        sums[0].add_(self.start)
        numerator_sums[(len(lengths), 2)](
            *(emitted, sums, self.sources.contiguous(), self.weights.contiguous()),
            *(self.first_states, lengths.long().contiguous(), NEVER),
            *(len(self.outputs), len(self.sources)),
            **LAUNCH,
        )
        return sums

    def _sum_paths(self, emitted: Tensor, _lengths: Tensor) -> Tensor:
        """Turn each state's score at each frame into the sum over the paths that end there."""
        sources, weights = self.sources.flatten(), self.weights.to(emitted.dtype)
        before, *later = emitted.unbind()
        before += self.start
        for frame in later:
            terms = before.index_select(0, sources).view_as(weights).add_(weights)
            largest = terms.amax(dim=0)
            rest = terms.sub_(largest).clamp_(min=NEGLIGIBLE).exp_().sum(dim=0).log_()
            before = frame.add_(largest).add_(rest)
        return emitted


def _trial(device: torch.device) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """The kernel's and the plain code's results on random graphs. One has more states than the
    kernel has threads, and arcs that jump, so that threads depend on each other's results."""
    random, num_outputs, lengths = np.random.default_rng(0), 20, [6, 1, 4]

    def random_graph(size: int) -> Graph:
        states = np.arange(size).repeat(2)  # Each has a loop, and two more arcs out.
        targets = np.concatenate([states[::2], random.integers(size, size=2 * size)])
        arcs = np.stack([np.concatenate([states[::2], states]), targets], axis=1)
        start, final, *weights = -random.exponential(size=(5, size)).astype(np.float32)
        labels = random.integers(num_outputs, size=size, dtype=np.int32)
        return Graph(labels, start, final, arcs, np.concatenate(weights))

    graphs = to_device(Numerators.of([random_graph(size) for size in (700, 3, 40)]), device)
    [scores] = trial_values((max(lengths), len(lengths), num_outputs), device=device)
    inputs = scores, torch.tensor(lengths, device=device)
    return (
        graphs._forward_backward(*inputs, graphs._sum_paths_by_kernel),
        graphs._forward_backward(*inputs, graphs._sum_paths),
    )
