"""Word and character error rates: all edits over the length of all references."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from rapidfuzz.distance import Levenshtein

from seqmill.errors import UserError
from seqmill.scoring.bootstrap import ItemStatistics
from seqmill.wording import counted

COUNTS = ("length", "substitutions", "deletions", "insertions")
"""The columns of a table of errors, which has a row for each utterance."""

Pairing = list[tuple[str | None, str | None]]
"""The words of a reference, each beside its word of the hypothesis. None marks a gap."""
Edit = tuple[str, int, int]
"""`replace`, `delete` or `insert`, with its place in the reference and in the hypothesis."""
Aligner = Callable[[Sequence[int], Sequence[int]], list[Edit]]
"""From a reference and a hypothesis, as numbered words, to the edits between them in order."""

_SCLITE_SUBSTITUTION, _SCLITE_GAP = 4, 3


def fewest_edits(reference: Sequence[Any], hypothesis: Sequence[Any]) -> list[Edit]:
    """The Levenshtein alignment, whose total is that of Kaldi's compute-wer and of jiwer."""
    return cast(list[Edit], Levenshtein.editops(reference, hypothesis).as_list())


def sclite_edits(reference: Sequence[int], hypothesis: Sequence[int]) -> list[Edit]:
    """sclite's alignment. A substitution costs it 4 and a gap 3, so it sometimes takes more
    edits than the fewest, to match more words."""
    heard = np.array(hypothesis, np.int32)
    gaps = _SCLITE_GAP * np.arange(len(heard) + 1, dtype=np.int32)
    costs = np.empty((len(reference) + 1, len(gaps)), np.int32)
    costs[0] = gaps
    for above, row, word in zip(costs, costs[1:], reference, strict=False):
        row[:] = above + _SCLITE_GAP
        row[1:] = np.minimum(row[1:], above[:-1] + _SCLITE_SUBSTITUTION * (heard != word))
        row[:] = np.minimum.accumulate(row - gaps) + gaps

    edits, cost, i, j = [], costs.item, len(reference), len(hypothesis)
    while i or j:  # At equal cost, sclite prefers a pair of words, and then an insertion.
        differs = bool(i and j) and reference[i - 1] != hypothesis[j - 1]
        if i and j and cost(i, j) == cost(i - 1, j - 1) + _SCLITE_SUBSTITUTION * differs:
            i, j = i - 1, j - 1
            edits += [("replace", i, j)] * differs
        elif j and cost(i, j) == cost(i, j - 1) + _SCLITE_GAP:
            j -= 1
            edits.append(("insert", i, j))
        else:
            i -= 1
            edits.append(("delete", i, j))
    return edits[::-1]


@dataclass(frozen=True)
class Errors:
    """The edits from each reference to its hypothesis."""

    counts: np.ndarray
    """[utterances, COUNTS]"""

    @classmethod
    def of_words(
        cls, hypotheses: Sequence[str], references: Sequence[str], align: Aligner = fewest_edits
    ) -> Self:
        rows = (
            _count(len(said), _word_edits(said, heard, align))
            for said, heard in _split_pairs(hypotheses, references)
        )
        return cls(np.fromiter(rows, (np.int64, len(COUNTS))))

    @classmethod
    def of_characters(
        cls, hypotheses: Sequence[str], references: Sequence[str], space: str = " "
    ) -> Self:
        """`space` is what stands between two words, and counts as a character."""
        pairs = (map(space.join, pair) for pair in _split_pairs(hypotheses, references))
        rows = (_count(len(said), fewest_edits(said, heard)) for said, heard in pairs)
        return cls(np.fromiter(rows, (np.int64, len(COUNTS))))


def pairings(
    hypotheses: Sequence[str], references: Sequence[str], align: Aligner = fewest_edits
) -> Iterator[Pairing]:
    for said, heard in _split_pairs(hypotheses, references):
        upper, lower = list[str | None](said), list[str | None](heard)
        for kind, i, j in reversed(_word_edits(said, heard, align)):
            if kind == "insert":
                upper.insert(i, None)
            elif kind == "delete":
                lower.insert(j, None)
        yield list(zip(upper, lower, strict=True))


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


def _split_pairs(
    hypotheses: Sequence[str], references: Sequence[str]
) -> Iterator[tuple[list[str], list[str]]]:
    """The words of each reference and of its hypothesis."""
    if len(hypotheses) != len(references) or not references:
        raise UserError(
            f"found {counted(len(hypotheses), 'hypothesis', 'hypotheses')} for "
            f"{counted(len(references), 'reference')}. Each reference needs exactly one, on the "
            "same line."
        )
    return zip(map(str.split, references), map(str.split, hypotheses), strict=True)


def _word_edits(said: list[str], heard: list[str], align: Aligner) -> list[Edit]:
    if said == heard:
        return []
    numbers = {word: number for number, word in enumerate(said + heard)}
    return align([numbers[word] for word in said], [numbers[word] for word in heard])


def _count(length: int, edits: list[Edit]) -> tuple[int, int, int, int]:
    kinds = Counter(edit[0] for edit in edits)
    return length, kinds["replace"], kinds["delete"], kinds["insert"]
