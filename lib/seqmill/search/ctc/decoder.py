"""What a CTC decoder takes and gives. There are two sets of them: flashlight's, and our own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

# Hypotheses this far below the best, in natural logarithms, leave the beam even if it has room.
BEAM_THRESHOLD = 50.0


@dataclass(frozen=True)
class BeamOptions:
    beam: int
    cutoff_top_n: int
    alpha: float = 0.0
    beta: float = 0.0


@dataclass(frozen=True)
class Lexicon:
    words: list[str]
    spellings: list[tuple[int, list[int]]]
    """A word's index, and units that spell and end it. A word may have several spellings."""
    between_words: int
    """The one unit that may stand between words."""
    blank: int
    sum_paths: bool
    """Whether a hypothesis has the summed probability of its paths, or that of the best one."""


class ScoredPath(NamedTuple):
    path: np.ndarray
    """[frames]"""
    language_model: float
    """log10 P(words), before `alpha`."""
    score: float


class Decoder(Protocol):
    def decode(self, emissions: np.ndarray, options: BeamOptions) -> Iterator[ScoredPath]:
        """The final beam, best first, from contiguous float32 scores [frames, units + 1]."""
