"""Forced alignment: when the labels of a known text are said, in a recording of any length.

The best path through all frames and labels would take memory for their product. So it is found in
a window of frames, in which it may stop at any label. Only its first half is kept, which later
frames are unlikely to change, and the next window starts there.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from seqmill.data.text.ctc_paths import best_path_of, runs_of

WINDOW_FRAMES = 6000
"""Two minutes for wav2vec2. The path's table then takes at most 72 MB."""

Frames = tuple[np.ndarray, np.ndarray]
"""Log probabilities [frames, units + 1], and each frame's start and end [frames, 2]."""


def align_labels(labels: np.ndarray, pieces: Iterable[Frames]) -> np.ndarray | None:
    """[labels, 3]: each one's start, end and log probability. None if the frames run out."""
    found, pieces = np.empty((len(labels), 3)), iter(pieces)
    held, done = list[Frames](), 0
    while done < len(labels):
        is_last = not _fill(held, pieces)
        if not held:
            return None
        emissions, times = map(np.concatenate, zip(*held, strict=True))
        window, rest = emissions[:WINDOW_FRAMES], labels[done:]
        if is_last and len(rest) > len(window):
            return None
        path = best_path_of(rest[: len(window)], window, may_stop=not is_last)
        if path is None:
            return None
        starts, ends = runs_of(path, window.shape[1] - 1)
        if not is_last:
            is_kept = starts < WINDOW_FRAMES // 2
            starts, ends = starts[is_kept], ends[is_kept]
        rows = times[starts, 0], times[ends - 1, 1], window[starts, path[starts]]
        found[done : done + len(starts)] = np.column_stack(rows)
        done, cut = done + len(starts), ends.max(initial=WINDOW_FRAMES // 2)
        held = [(emissions[cut:], times[cut:])]
    return found


def _fill(held: list[Frames], pieces: Iterator[Frames]) -> bool:
    """Add pieces until there are more frames than a window has. False if they ran out before."""
    while sum(len(times) for _, times in held) <= WINDOW_FRAMES:
        if (piece := next(pieces, None)) is None:
            return False
        held.append(piece)
    return True
