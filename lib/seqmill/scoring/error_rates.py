"""Word and character error rates: all edits over the length of all references."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Any, Self

import jiwer
import numpy as np

from seqmill.data.text.scripts import is_segmented_otherwise, lacks_word_spaces, split_unspaced
from seqmill.errors import UserError
from seqmill.scoring.bootstrap import ItemStatistics
from seqmill.scoring.decoded import check_one_for_each

COUNTS = ("length", "substitutions", "deletions", "insertions")
"""The columns of a table of errors, which has a row for each utterance."""

Pairing = list[tuple[str | None, str | None]]
"""The words of a reference, each beside its word of the hypothesis. None marks a gap."""
Aligner = Callable[[list[str], list[str]], Pairing]
"""Pairs the words of a reference with those of a hypothesis."""

_SCLITE_SUBSTITUTION, _SCLITE_GAP = 4, 3


def fewest_edits(reference: list[str], hypothesis: list[str]) -> Pairing:
    """jiwer's alignment, whose total is also that of Kaldi's compute-wer."""
    [chunks] = jiwer.process_words(" ".join(reference), " ".join(hypothesis)).alignments
    return [
        pair
        for chunk in chunks
        for pair in zip_longest(
            reference[chunk.ref_start_idx : chunk.ref_end_idx],
            hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx],
        )
    ]


def sclite_edits(reference: list[str], hypothesis: list[str]) -> Pairing:
    """sclite's alignment. A substitution costs it 4 and a gap 3, so it sometimes takes more
    edits than the fewest, to match more words."""
    heard = np.array(hypothesis, object)
    gaps = _SCLITE_GAP * np.arange(len(heard) + 1, dtype=np.int32)
    costs = np.empty((len(reference) + 1, len(gaps)), np.int32)
    costs[0] = gaps
    for above, row, word in zip(costs, costs[1:], reference, strict=False):
        row[:] = above + _SCLITE_GAP
        row[1:] = np.minimum(row[1:], above[:-1] + _SCLITE_SUBSTITUTION * (heard != word))
        row[:] = np.minimum.accumulate(row - gaps) + gaps

    pairing: Pairing = []
    cost, i, j = costs.item, len(reference), len(hypothesis)
    while i or j:  # At equal cost, sclite prefers a pair of words, and then an insertion.
        differs = bool(i and j) and reference[i - 1] != hypothesis[j - 1]
        if i and j and cost(i, j) == cost(i - 1, j - 1) + _SCLITE_SUBSTITUTION * differs:
            i, j = i - 1, j - 1
            pairing.append((reference[i], hypothesis[j]))
        elif j and cost(i, j) == cost(i, j - 1) + _SCLITE_GAP:
            j -= 1
            pairing.append((None, hypothesis[j]))
        else:
            i -= 1
            pairing.append((reference[i], None))
    return pairing[::-1]


@dataclass(frozen=True)
class Errors:
    """The edits from each reference to its hypothesis."""

    counts: np.ndarray
    """[utterances, COUNTS]"""

    @classmethod
    def of_words(cls, hypotheses: Sequence[str], references: Sequence[str]) -> Self:
        return cls.of_pairings(pairings(hypotheses, references))

    @classmethod
    def of_pairings(cls, pairings: Iterable[Pairing]) -> Self:
        return cls(np.fromiter(map(_count, pairings), (np.int64, len(COUNTS))))

    @classmethod
    def of_characters(
        cls, hypotheses: Sequence[str], references: Sequence[str], space: str = " "
    ) -> Self:
        """`space` is what stands between two words, and counts as a character."""
        check_one_for_each(hypotheses, references)
        found = (
            jiwer.process_characters(space.join(said.split()), space.join(heard.split()))
            for said, heard in zip(references, hypotheses, strict=True)
        )
        rows = (
            (len(each.references[0]), each.substitutions, each.deletions, each.insertions)
            for each in found
        )
        return cls(np.fromiter(rows, (np.int64, len(COUNTS))))


def pairings(
    hypotheses: Sequence[str], references: Sequence[str], align: Aligner = fewest_edits
) -> Iterator[Pairing]:
    """The references say what a word is. In a script without spaces it is a letter, unless they
    are segmented."""
    check_one_for_each(hypotheses, references)
    split = split_unspaced if lacks_word_spaces(references) else str.split
    needs_spaces = split is str.split and is_segmented_otherwise(hypotheses, references)
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        said = split(reference)
        yield align(said, _segmented_like(hypothesis, said) if needs_spaces else split(hypothesis))


def error_rate(total: np.ndarray) -> float:
    """In percent, from a sum of COUNTS. If the references are empty, each edit adds 100."""
    return float(100 * total[1:].sum() / max(1, total[0]))


def summarize(counts: np.ndarray) -> dict[str, Any]:
    """The rate with its interval, and the totals behind it."""
    totals = dict(zip(COUNTS, counts.sum(axis=0).tolist(), strict=True))
    statistics = ItemStatistics(
        counts,
        lambda total, _: error_rate(total),
        is_percentage=True,
        item_score=lambda row: row[1:].sum(),  # The number of errors.
    )
    return {**statistics.with_interval(), **totals}


def require_reference_words(scores: dict[str, dict[str, Any]]) -> None:
    if not scores["wer"]["length"]:
        raise UserError(
            "the references hold no word, so no error rate would mean anything. Check their file, "
            "and what normalisation leaves of them. To decode a split without scoring it, set "
            "`transcribed: false`."
        )


def _segmented_like(hypothesis: str, words: list[str]) -> list[str]:
    """Cut the hypothesis wherever its characters align with the start of one of these words."""
    starts, place, text = set(accumulate(map(len, words))), 0, ""
    for said, heard in fewest_edits(list("".join(words)), list("".join(hypothesis.split()))):
        text += " " * (said is not None and place in starts) + (heard or "")
        place += said is not None
    return text.split()


def _count(pairing: Pairing) -> tuple[int, int, int, int]:
    wrong = [pair for pair in pairing if pair[0] != pair[1]]
    inserted, deleted = (sum(pair[side] is None for pair in wrong) for side in (0, 1))
    return len(pairing) - inserted, len(wrong) - inserted - deleted, deleted, inserted
