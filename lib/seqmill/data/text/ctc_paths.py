"""Collapses a CTC path, which has one unit or the blank per frame, into labels and words."""

from itertools import pairwise

import numpy as np

from seqmill.data.text.units import SPACE, Units
from seqmill.scoring.nist import TimedWord


def labels_of(path: np.ndarray, blank: int) -> list[int]:
    return path[_runs(path, blank)[0]].tolist()


def words_of(path: np.ndarray, emissions: np.ndarray, units: Units) -> list[TimedWord]:
    """Each word lasts from its first unit to its last. Its confidence is the geometric mean of
    their probabilities in `emissions`, [frames, units + 1]."""
    starts, ends = _runs(path, len(units))
    names = [units.names[label] for label in path[starts]]
    breaks = [index for index, name in enumerate(names) if name.startswith(SPACE)]
    words = []
    for first, last in pairwise([0, *breaks, len(names)]):
        spoken = [index for index in range(first, last) if names[index] != SPACE]
        frames = starts[spoken]
        parts = tuple((names[n].lstrip(SPACE), int(starts[n]), int(ends[n])) for n in spoken)
        for text in units.decode(path[frames].tolist()).split():
            confidence = float(np.exp(emissions[frames, path[frames]].mean()))
            start, end = frames[0] / len(path), ends[spoken[-1]] / len(path)
            spelling = parts if "".join(part[0] for part in parts) == text else ()
            words.append(TimedWord(text, start, end, confidence, spelling))
    return words


def _runs(path: np.ndarray, blank: int) -> tuple[np.ndarray, np.ndarray]:
    """The first frame of each run of one unit, and the frame after its last."""
    edges = np.flatnonzero(np.diff(path, prepend=blank, append=blank))
    starts, ends = edges[:-1], edges[1:]
    is_unit = path[starts] != blank
    return starts[is_unit], ends[is_unit]
