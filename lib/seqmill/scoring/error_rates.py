"""Word and character error rates by jiwer: all edits over the length of all references."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Self

import jiwer
import numpy as np

from seqmill.errors import UserError
from seqmill.scoring.bootstrap import with_interval

COUNTS = ("length", "substitutions", "deletions", "insertions")
"""The columns of a table of errors, which has a row for each utterance."""

Pairing = list[tuple[str | None, str | None]]
"""The words of a reference, each beside its word of the hypothesis. None marks a gap."""


@dataclass(frozen=True)
class Errors:
    """The cheapest edits from each reference to its hypothesis."""

    counts: np.ndarray
    """[utterances, COUNTS]"""
    _found: Any

    @classmethod
    def of_words(cls, hypotheses: Sequence[str], references: Sequence[str]) -> Self:
        return cls._of(jiwer.process_words, hypotheses, references)

    @classmethod
    def of_characters(cls, hypotheses: Sequence[str], references: Sequence[str]) -> Self:
        """The space between two words counts as a character."""
        return cls._of(jiwer.process_characters, hypotheses, references)

    @classmethod
    def _of(cls, align: Any, hypotheses: Sequence[str], references: Sequence[str]) -> Self:
        if len(hypotheses) != len(references) or not references:
            raise UserError(
                f"there are {len(hypotheses):,} hypotheses for {len(references):,} references. "
                "Each reference needs exactly one, on the same line."
            )
        sides = ([" ".join(text.split()) for text in side] for side in (references, hypotheses))
        found = align(*sides)
        return cls(np.array(list(map(_count, found.references, found.alignments))), found)

    def pairings(self) -> Iterator[Pairing]:
        found = self._found
        for said, heard, chunks in zip(
            found.references, found.hypotheses, found.alignments, strict=True
        ):
            yield [
                pair
                for chunk in chunks
                for pair in zip_longest(
                    said[chunk.ref_start_idx : chunk.ref_end_idx],
                    heard[chunk.hyp_start_idx : chunk.hyp_end_idx],
                )
            ]


def error_rate(total: np.ndarray) -> float:
    """In percent, from a sum of COUNTS. Against no reference at all, each edit counts 100."""
    return float(100 * total[1:].sum() / max(1, total[0]))


def summarize(counts: np.ndarray) -> dict[str, Any]:
    """The rate with its interval, and the totals behind it."""
    totals = dict(zip(COUNTS, counts.sum(axis=0).tolist(), strict=True))
    return {**with_interval(counts, error_rate), **totals}


def _count(reference: list[str], chunks: list[jiwer.AlignmentChunk]) -> list[int]:
    edits = dict.fromkeys(("equal", "substitute", "delete", "insert"), 0)
    for chunk in chunks:
        sizes = chunk.ref_end_idx - chunk.ref_start_idx, chunk.hyp_end_idx - chunk.hyp_start_idx
        edits[chunk.type] += max(sizes)
    return [len(reference), edits["substitute"], edits["delete"], edits["insert"]]
