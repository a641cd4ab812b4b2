"""The unsmoothed n-gram model of units, which weights both the denominator and the numerators."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from seqmill.data.graphs.lexicon import Choices

EDGE = -1
"""The unit before the first and after the last."""
FIRST_HISTORY = (EDGE, EDGE)
THE_END: Choices = [((EDGE,), 1.0)]
UNSEEN = math.log(1e-4)
"""For an n-gram of a dev transcript that no training transcript has."""
LEAST_GAIN = 1e-6

History = tuple[int, ...]
Counts = dict[History, dict[int, float]]
"""How often each unit follows each history."""


def count_ngrams(transcripts: Iterable[Sequence[Choices]]) -> Counts:
    """The expected counts of 4-grams, over all pronunciations and pauses.

    So the model allows every path of every training transcript, and draws no random number.
    """
    counts: Counts = defaultdict(lambda: defaultdict(float))
    for transcript in transcripts:
        reached: dict[History, float] = {(EDGE, *FIRST_HISTORY): 1.0}
        for choices in [*transcript, THE_END]:
            before, reached = reached, defaultdict(float)
            for units, chance in choices:
                for history, mass in before.items():
                    for unit in units:
                        counts[history][unit] += mass * chance
                        history = (*history[1:], unit)
                    reached[history] += mass * chance
    return counts


def shortened(counts: Counts, length: int, kept: Iterable[History] = ()) -> Counts:
    """The counts with all histories but the kept ones cut to their last `length` units."""
    kept = set(kept)
    merged: Counts = defaultdict(lambda: defaultdict(float))
    for history, followers in counts.items():
        into = merged[history if history in kept else history[-length:]]
        for unit, count in followers.items():
            into[unit] += count
    return merged


class UnitModel:
    """Its histories have two units or three, so each one names its last unit's left context."""

    def __init__(self, scores: Counts, unseen: float = UNSEEN) -> None:
        self.scores, self._unseen = scores, unseen

    @classmethod
    def estimate(cls, counts: Counts, long_histories: int) -> Self:
        """Keep the histories of three units that add most to the likelihood of the counts."""
        trigram = {history: _logs(each) for history, each in shortened(counts, 2).items()}
        gains = {
            history: sum(
                followers[unit] * (score - trigram[history[1:]][unit])
                for unit, score in _logs(followers).items()
            )
            for history, followers in counts.items()
        }
        best = sorted(gains, key=lambda history: -gains[history])[:long_histories]
        kept = (history for history in best if gains[history] > LEAST_GAIN)
        return cls({history: _logs(each) for history, each in shortened(counts, 2, kept).items()})

    def score(self, history: History, unit: int) -> float:
        return self.scores.get(history, {}).get(unit, self._unseen)

    def advance(self, history: History, unit: int) -> History:
        longer = (*history[-2:], unit)
        return longer if longer in self.scores else longer[1:]


def _logs(followers: Mapping[int, float]) -> dict[int, float]:
    total = sum(followers.values())
    return {unit: math.log(count / total) for unit, count in followers.items()}
