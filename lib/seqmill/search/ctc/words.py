"""The words of a CTC path, with their times."""

from itertools import pairwise

import numpy as np

from seqmill.data.text.ctc_paths import runs_of
from seqmill.data.text.units import SPACE, Units
from seqmill.scoring.nist import TimedWord


def words_of(path: np.ndarray, emissions: np.ndarray, units: Units) -> list[TimedWord]:
    """Each word lasts from its first unit to its last. Its confidence is the geometric mean of
    their probabilities in `emissions`, [frames, units + 1]."""
    starts, ends = runs_of(path, len(units))
    names = [units.names[label] for label in path[starts]]
    breaks = [index for index, name in enumerate(names) if name.startswith(SPACE)]
    words = []
    for first, last in pairwise([0, *breaks, len(names)]):
        spoken = [index for index in range(first, last) if names[index] != SPACE]
        frames = starts[spoken]
        parts = tuple((names[n].lstrip(SPACE), int(starts[n]), int(ends[n])) for n in spoken)
        for text in units.decode(path[frames].tolist()).split():
            rated = np.arange(frames[0], ends[spoken[-1]]) if units.rates_every_frame else frames
            confidence = float(np.exp(emissions[rated, path[rated]].mean()))
            start, end = frames[0] / len(path), ends[spoken[-1]] / len(path)
            spelling = parts if "".join(part[0] for part in parts) == text else ()
            words.append(TimedWord(text, start, end, confidence, spelling))
    return words
