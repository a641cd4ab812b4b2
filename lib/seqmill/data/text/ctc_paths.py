"""From a CTC path, which has one unit or the blank per frame, to its labels, and back."""

from collections.abc import Sequence

import numpy as np


def labels_of(path: np.ndarray, blank: int) -> list[int]:
    return path[runs_of(path, blank)[0]].tolist()


def runs_of(path: np.ndarray, blank: int) -> tuple[np.ndarray, np.ndarray]:
    """The first frame of each run of one unit, and the frame after its last."""
    edges = np.flatnonzero(np.diff(path, prepend=blank, append=blank))
    starts, ends = edges[:-1], edges[1:]
    is_unit = path[starts] != blank
    return starts[is_unit], ends[is_unit]


def best_path_of(
    labels: Sequence[int] | np.ndarray, emissions: np.ndarray, may_stop: bool = False
) -> np.ndarray | None:
    """The likeliest path that spells the labels, given log probabilities [frames, units + 1] with
    the blank last. None if there are too few frames. If it `may_stop`, it spells any start
    of them."""
    states = np.full(2 * len(labels) + 1, emissions.shape[1] - 1)  # Blanks around each label.
    states[1::2] = labels
    no_skip = np.where(states != np.roll(states, 2), 0, -np.inf)  # Over a blank, to another label.
    scores = np.full(len(states) + 2, -np.inf)  # Two places in front, for the steps to come from.
    scores[2] = 0
    steps = np.empty((len(emissions), len(states)), np.int8)
    for frame, step in zip(emissions, steps, strict=True):
        ways = np.stack([scores[2:], scores[1:-1], scores[:-2] + no_skip])
        step[:], scores[2:] = ways.argmax(axis=0), ways.max(axis=0) + frame[states]
    state = len(states) - 1 - int(scores[-2] > scores[-1])
    if may_stop:
        state = int(scores[2:].argmax())
    if scores[2 + state] == -np.inf:
        return None
    path = np.empty(len(emissions), int)
    for frame in reversed(range(len(emissions))):
        path[frame], state = states[state], state - int(steps[frame, state])
    return path
