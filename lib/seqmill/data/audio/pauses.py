"""Cutting a long recording at its pauses, which are found by their level alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import grey_opening, uniform_filter1d

from seqmill.data.audio.settings import FRAMES_PER_S

LONGEST_PIECE_S = 30.0
MARGIN_S = 0.25
"""So much of a pause stays on each side of speech, for the soft sounds at the edges of words."""

SMOOTHING_FRAMES = 9
SURROUNDINGS_FRAMES = 15 * FRAMES_PER_S
NOISE_FRAMES = 3 * FRAMES_PER_S + 1
"""Speech falls back to the noise within this time, so a level that lasts longer is noise."""
# In decibels.
SILENT = -80.0  # Below full scale: less than the noise of any microphone.
WIDEST_RANGE = 50.0  # From loud speech down to a room's noise. Digital silence says nothing of it.
ABOVE_NOISE = 6.0
BELOW_SPEECH = 12.0

Span = tuple[int, int]


def levels_of(samples: np.ndarray, rate: int) -> np.ndarray:
    """The power in each 10 ms of a waveform, without any constant offset."""
    count = -(-len(samples) * FRAMES_PER_S // rate)
    starts = np.arange(count) * rate // FRAMES_PER_S
    lengths = np.diff(starts, append=len(samples))
    means = np.add.reduceat(samples, starts, dtype=float) / lengths
    return np.maximum(np.add.reduceat(samples**2, starts, dtype=float) / lengths - means**2, 0)


@dataclass(frozen=True)
class Cutting:
    pause_s: float = 0.5
    """The shortest pause to cut at."""
    longest_s: float = LONGEST_PIECE_S
    """Speech that goes on for longer without such a pause is cut where it is quietest."""
    join: bool = False
    """Join neighbouring pieces as far as `longest_s` allows."""

    def pieces(self, levels: np.ndarray) -> list[tuple[float, float]]:
        """The start and end of each piece in seconds. Only pauses lie between them."""
        smoothed = uniform_filter1d(levels, SMOOTHING_FRAMES)
        decibels = 10 * np.log10(np.maximum(smoothed, 1e-10))
        longest = round(self.longest_s * FRAMES_PER_S)
        spans: list[Span] = []
        for speech in self._speech(decibels > _thresholds(decibels)):
            for start, end in _shortened(speech, decibels, longest):
                if self.join and spans and end - spans[-1][0] <= longest:
                    start = spans.pop()[0]
                spans.append((start, end))
        return [(start / FRAMES_PER_S, end / FRAMES_PER_S) for start, end in spans]

    def _speech(self, is_loud: np.ndarray) -> list[Span]:
        edges = np.flatnonzero(np.diff(is_loud, prepend=False, append=False))
        starts, ends = edges[::2], edges[1::2]
        if not len(starts):
            return []
        is_pause = starts[1:] - ends[:-1] >= self.pause_s * FRAMES_PER_S
        starts, ends = starts[np.append(True, is_pause)], ends[np.append(is_pause, True)]
        middles, margin = (ends[:-1] + starts[1:]) // 2, round(MARGIN_S * FRAMES_PER_S)
        starts = np.maximum(starts - margin, np.append(0, middles))
        ends = np.minimum(ends + margin, np.append(middles, len(is_loud)))
        return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _thresholds(decibels: np.ndarray) -> np.ndarray:
    """For each frame, the level above which it is speech: a little over the noise around it.

    It stays well below the recording's loud parts, so that steady sound is never taken for a pause.
    """
    audible = decibels[decibels > SILENT]
    loud = np.percentile(audible, 99) if len(audible) else SILENT
    thresholds = np.empty_like(decibels)
    for first in range(0, len(decibels), SURROUNDINGS_FRAMES):
        around = decibels[max(0, first - SURROUNDINGS_FRAMES) : first + 2 * SURROUNDINGS_FRAMES]
        noise = max(np.percentile(around, 10), np.percentile(around, 99) - WIDEST_RANGE)
        thresholds[first : first + SURROUNDINGS_FRAMES] = noise + ABOVE_NOISE
    # The noise may rise for a few seconds, as with another speaker's microphone. The quietest parts
    # of the surroundings then lie below that speaker's pauses, which would pass for speech.
    thresholds = np.maximum(thresholds, grey_opening(decibels, NOISE_FRAMES) + ABOVE_NOISE)
    return np.maximum(np.minimum(thresholds, loud - BELOW_SPEECH), SILENT)


def _shortened(span: Span, decibels: np.ndarray, longest: int) -> Iterator[Span]:
    """Each cut is at the quietest point that leaves neither side very short."""
    start, end = span
    while end - start > longest:
        first, last = start + longest // 2, min(start + longest, end - longest // 4)
        cut = first + int(decibels[first:last].argmin())
        yield start, cut
        start = cut
    yield start, end
