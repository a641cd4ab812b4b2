"""The edits of TER (Snover et al., 2006) for long segments, with sacreBLEU's result.

sacreBLEU fills a whole table in Python for each shift that it tries, so one line of 5,000 words
takes it many minutes. This follows the same search, with Tercom's limits and order of preference,
but keeps only the band of each table and scores all shifts of a round at once.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

MAX_SHIFT_WORDS = 10
MAX_SHIFT_DISTANCE = 50
MAX_SHIFTS_TRIED = 1000
BAND_HALF_WIDTH = 25

_UNREACHABLE = 1 << 29


class _Shift(NamedTuple):
    """Move `length` words of the hypothesis from `start` to stand before the word `target`."""

    start: int
    length: int
    target: int

    def applied_to(self, words: np.ndarray) -> np.ndarray:
        start, length, target = self
        rest = np.delete(words, slice(start, start + length))
        place = target - length if target > start + length else target
        return np.concatenate([rest[:place], words[start : start + length], rest[place:]])


class _Alignment(NamedTuple):
    edits: int
    partners: list[int]
    """For each word of the reference, the last word of the hypothesis up to its place, or -1."""
    hypothesis_errors: list[int]
    """How many words of the hypothesis are wrong before each position."""
    reference_errors: list[int]


def count_edits(hypothesis: Sequence[str], reference: Sequence[str]) -> int:
    """Shifts, insertions, deletions and substitutions that turn one into the other."""
    if not hypothesis or not reference:
        return max(len(hypothesis), len(reference))
    ids = {word: number for number, word in enumerate({*hypothesis, *reference})}
    words, wanted = ([ids[word] for word in side] for side in (hypothesis, reference))
    table = _BandedTable(wanted, len(words))
    shifts_made, tries_left = 0, MAX_SHIFTS_TRIED
    while True:
        alignment = table.align(words)
        shifts = list(islice(_shifts_to_try(words, wanted, alignment), tries_left))
        tries_left -= len(shifts)
        if not shifts or not tries_left:  # The round that reaches the limit does not count.
            return shifts_made + alignment.edits
        # Of equally good shifts the longest wins, and then the earliest.
        shifts = sorted(set(shifts), key=lambda shift: (-shift.length, shift.start, shift.target))
        current = np.array(words, np.int32)
        shifted = np.stack([shift.applied_to(current) for shift in shifts], axis=1)
        edits = table.distances(shifted)
        if edits.min() >= alignment.edits:
            return shifts_made + alignment.edits
        words, shifts_made = shifted[:, edits.argmin()].tolist(), shifts_made + 1


def _shifts_to_try(words: list[int], wanted: list[int], alignment: _Alignment) -> Iterator[_Shift]:
    """Moves of a phrase with an error to a place where the reference has it and lacks a match."""
    _, partners, wrong, unmatched = alignment
    for start, place, length in _shared_phrases(words, wanted):
        if (
            wrong[start + length] > wrong[start]
            and unmatched[place + length] > unmatched[place]
            and not start <= partners[place] < start + length
        ):
            before = partners[place - 1] if place else -1
            for partner in dict.fromkeys([before, *partners[place : place + length]]):
                yield _Shift(start, length, partner + 1)


def _shared_phrases(words: list[int], wanted: list[int]) -> Iterator[tuple[int, int, int]]:
    """The start in the hypothesis, the start in the reference, and the length."""
    for start, word in enumerate(words):
        first = max(0, start - MAX_SHIFT_DISTANCE)
        nearby = enumerate(wanted[first : start + MAX_SHIFT_DISTANCE + 1], first)
        for place in [place for place, other in nearby if other == word]:
            for length in range(1, MAX_SHIFT_WORDS + 1):
                if start + length > len(words) or place + length > len(wanted):
                    break
                if words[start + length - 1] != wanted[place + length - 1]:
                    break
                yield start, place, length


class _BandedTable:
    """Edit distances to one reference, along paths that stay near the table's diagonal.

    Row i is for the first i words of a hypothesis, and column j for the first j of the reference.
    """

    def __init__(self, reference: list[int], hypothesis_length: int) -> None:
        self._reference = reference
        self._word_of_column = np.array([-1, *reference], np.int32)[:, None]
        columns, slope = len(reference) + 1, len(reference) / hypothesis_length
        self._columns = np.arange(columns, dtype=np.int32)[:, None]
        reach = BAND_HALF_WIDTH
        if slope / 2 > reach:  # Or the bands of neighbouring rows would not touch.
            reach = math.ceil(slope / 2 + reach)
        centres = (math.floor(row * slope) for row in range(1, hypothesis_length + 1))
        self._bands = [
            (0, columns),
            *((max(0, c - reach), min(columns, c + reach)) for c in centres),
        ]
        self._bands[-1] = (self._bands[-1][0], columns)

    def distances(self, hypotheses: np.ndarray) -> np.ndarray:
        """[hypotheses] from [words, hypotheses]."""
        for row in self._rows(hypotheses):
            last_column = row[-1]
        return last_column

    def align(self, words: list[int]) -> _Alignment:
        rows = [row[:, 0].tolist() for row in self._rows(np.array(words, np.int32)[:, None])]

        def cost(i: int, j: int) -> int:
            first, end = self._bands[i]
            return rows[i][j - first] if first <= j < end else _UNREACHABLE

        i, j = len(words), len(self._reference)
        partners, wrong, unmatched = [-1] * j, [True] * i, [True] * j
        while i and j:
            differs = words[i - 1] != self._reference[j - 1]
            if cost(i, j) == cost(i - 1, j - 1) + differs:
                i, j = i - 1, j - 1
                partners[j], wrong[i], unmatched[j] = i, differs, differs
            elif cost(i, j) == cost(i - 1, j) + 1:
                i -= 1
            else:
                j -= 1
                partners[j] = i - 1
        return _Alignment(
            rows[-1][-1], partners, [0, *accumulate(wrong)], [0, *accumulate(unmatched)]
        )

    def _rows(self, hypotheses: np.ndarray) -> Iterator[np.ndarray]:
        """The band of each row, as [columns, hypotheses]."""
        # The row above, moved right by one so that column 0 has a neighbour on its left.
        above = np.full((len(self._columns) + 1, hypotheses.shape[1]), _UNREACHABLE, np.int32)
        above[1:] = self._columns
        yield above[1:].copy()
        for words, (old_first, old_end), (first, end) in zip(
            hypotheses, self._bands, self._bands[1:], strict=False
        ):
            diagonal = above[first:end] + (self._word_of_column[first:end] != words)
            row = np.minimum(diagonal, above[first + 1 : end + 1] + 1)
            # Steps to the right cost 1 each, which a running minimum of cost - column captures.
            columns = self._columns[first:end]
            row = np.minimum.accumulate(row - columns) + columns
            above[old_first + 1 : old_end + 1] = _UNREACHABLE
            above[first + 1 : end + 1] = row
            yield row
