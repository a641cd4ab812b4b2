"""chatbot-rnn's beam search, which draws its candidates at random."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class _Candidate:
    parent: int
    token: int
    weight: float


class SampledBeam:
    """The hypotheses for one reply. They go on past their newline until all agree up to one."""

    def __init__(self, width: int, newline: int, max_length: int, random: np.random.Generator):
        self._width, self._newline, self._max_length = width, newline, max_length
        self._random = random
        self.settled: list[int] = []
        """The start of the reply, on which all hypotheses agree."""
        self.is_done = False
        self.tails: list[list[int]] = [[]]
        """What each hypothesis has beyond that."""
        self._weights = [1.0]

    def advance(self, probabilities: np.ndarray) -> tuple[list[int], list[int]]:
        """From [hypotheses, units], the parent and the last token of each new hypothesis."""
        kept: list[_Candidate] = []
        for parent, row in enumerate(probabilities):
            for token in self._draw(row):
                self._offer(kept, _Candidate(parent, token, self._weights[parent] * row[token]))
        total = sum(candidate.weight for candidate in kept)
        self._weights = [candidate.weight / total for candidate in kept]
        self.tails = [[*self.tails[candidate.parent], candidate.token] for candidate in kept]
        self._settle()
        return [each.parent for each in kept], [each.token for each in kept]

    def _draw(self, probabilities: np.ndarray) -> Sequence[int]:
        """Without replacement: the order in which clocks with these rates ring."""
        possible = np.flatnonzero(probabilities)
        speeds = probabilities[possible] / self._random.standard_exponential(len(possible))
        return possible[np.argsort(-speeds)[: self._width]].tolist()

    def _offer(self, kept: list[_Candidate], candidate: _Candidate) -> None:
        """In a full beam it challenges a random slot, the lighter ones more often."""
        if len(kept) < self._width:
            kept.append(candidate)
            return
        weights = np.array([each.weight for each in kept])
        bounds = (weights.max() + weights.min() - weights).cumsum()
        slot = int(bounds[:-1].searchsorted(self._random.random() * bounds[-1], side="right"))
        if candidate.weight >= weights[slot]:
            kept[slot] = candidate

    def _settle(self) -> None:
        if len(self.settled) + len(self.tails[0]) >= self._max_length:
            self.is_done, self.tails = True, [self.tails[int(np.argmax(self._weights))]]
        while self.tails[0] and all(tail[0] == self.tails[0][0] for tail in self.tails):
            if (token := self.tails[0][0]) == self._newline:
                self.is_done = True
                return
            self.settled.append(token)
            self.tails = [tail[1:] for tail in self.tails]
