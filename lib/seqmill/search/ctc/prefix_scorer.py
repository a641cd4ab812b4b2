"""CTC's prefix score as a step scorer, for joint search (Watanabe and others, 2017).

A hypothesis keeps, for each frame, the probability that the frames up to it spell just that
hypothesis: `open` if they end in its last label, and `closed` if in a blank. Both obey a linear
recurrence, which a cumulative sum solves with no loop over the frames.

Shapes: S inputs with K hypotheses each; T frames; V tokens, of which the units start at FIRST_UNIT.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.text.bpe import END
from seqmill.data.text.units import FIRST_UNIT
from seqmill.models.hardware.devices import to_device
from seqmill.models.scorers import Remaining, Rows, StepScorer

RARE = -1e3
"""The log probability of a label in the padding. It is finite, so that sums can be subtracted."""
IMPOSSIBLE = -1e9


class CtcPrefixScorer(StepScorer):
    def __init__(self, emissions: Sequence[np.ndarray], device: torch.device) -> None:
        """For each input, log probabilities [frames, units + 1] with the blank last."""
        units = emissions[0].shape[1] - 1
        labels = np.full((len(emissions), FIRST_UNIT + units, max(map(len, emissions))), RARE, "f4")
        blanks = np.zeros((len(labels), 1, labels.shape[2] + 1))  # Padding is certainly blank.
        for row, scores in enumerate(emissions):
            labels[row, FIRST_UNIT:, : len(scores)] = scores[:, :-1].T.clip(RARE)
            blanks[row, 0, 1 : len(scores) + 1] = scores[:, -1].clip(RARE)
        # [S, V, T], and [S, 1, T + 1] summed over the frames so far.
        self._labels, self._blanks = to_device(
            [*map(torch.from_numpy, (labels, blanks.cumsum(2)))], device
        )
        self._probabilities = self._labels.exp()
        self._before: list[Tensor] = []

    def keep(self, remaining: Remaining) -> None:
        self._labels, self._blanks, self._probabilities = map(
            remaining.of, (self._labels, self._blanks, self._probabilities)
        )

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        last = self._labels.gather(
            1, tokens[..., None].expand(-1, -1, self._labels.shape[2])
        ).double()
        if self._before:
            closed, both, earlier, prefixes = (each.flatten(0, 1) for each in self._before)
            is_repeat = (tokens == earlier[parents])[..., None]  # It needs a blank before it.
            entries = torch.where(is_repeat, closed[parents], both[parents])[..., :-1]
            opened = _recurrence(entries, nn.functional.pad(last, (1, 0)).cumsum(2))
            closed = _recurrence(opened[..., :-1], self._blanks)
            both, prefix = torch.logaddexp(opened, closed), prefixes[parents, tokens]
        else:  # The first token only marks the start.
            closed = both = self._blanks.repeat(1, tokens.shape[1], 1)
            prefix = last.new_zeros(tokens.shape)

        # A prefix's probability sums over the frame at which its last label starts.
        peak = both[..., :-1].amax(2, keepdim=True)
        sums = (both[..., :-1] - peak).exp().float() @ self._probabilities.mT  # [S, K, V]
        prefixes = sums.log_().double().add_(peak)
        prefixes.scatter_(
            2, tokens[..., None], (closed[..., :-1] + last).logsumexp(2, keepdim=True)
        )
        prefixes[..., END] = both[..., -1]
        self._before = [closed, both, tokens.clone(), prefixes.clamp_(min=IMPOSSIBLE)]
        scores = (prefixes - prefix[..., None]).clamp_(max=0).float()
        # A label that has no frame left is impossible, however much padding follows.
        return scores.masked_fill_(scores < RARE / 2, -torch.inf)


def _recurrence(entries: Tensor, sums: Tensor) -> Tensor:
    """[..., T + 1]: x(t) = (x(t - 1) + entries(t - 1)) p(t) from x(0) = 0, all as logarithms.
    `sums` [..., T + 1] are the cumulative sums of log p."""
    later = (entries - sums[..., :-1]).logcumsumexp(2) + sums[..., 1:]
    return nn.functional.pad(later, (1, 0), value=IMPOSSIBLE)
