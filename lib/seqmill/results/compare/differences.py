"""The items on which two systems differ, ranked by their own scores."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import regex
from rapidfuzz.distance import Indel

from seqmill.data.corpora.format import Item
from seqmill.errors import UserError, did_you_mean
from seqmill.results.scores import ERROR_COUNTS, RIGHT_OR_WRONG, metric_called, shown_score, spelled

Marked = list[str]
"""A text in pieces. Those at odd positions are the words that the other text does not have."""

# In scripts without spaces between words, each character counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"(?:(?![{_UNSPACED}])[\w'’-])+|(?=\S)\X")


@dataclass(frozen=True)
class Differences:
    """Two systems' scores on each item, and the positions of the items that each one wins."""

    metric: str
    scores: tuple[np.ndarray, np.ndarray]
    wins: tuple[np.ndarray, np.ndarray]
    """The largest difference first. Equal differences stay in the order of the split."""

    @classmethod
    def of(
        cls, metric: str, first: np.ndarray, second: np.ndarray, lower_is_better: bool
    ) -> "Differences":
        lead = np.nan_to_num(second - first if lower_is_better else first - second)
        order = np.argsort(-np.abs(lead), kind="stable")
        return cls(metric, (first, second), (order[lead[order] > 0], order[lead[order] < 0]))

    @property
    def measure(self) -> str:
        """What an item's score is called."""
        return ERROR_COUNTS.get(self.metric) or spelled(self.metric)

    def shown(self, score: float) -> str:
        if np.isnan(score):
            return ""
        if self.metric in RIGHT_OR_WRONG:
            return "right" if score else "wrong"
        return f"{score:.0f}" if self.metric in ERROR_COUNTS else shown_score(score, self.metric)


def metric_for_items(asked: str | None, *of_systems: Iterable[str]) -> str:
    """By default the first metric that all have, but chrF before BLEU, which is unreliable on a
    single sentence."""
    first, *others = map(list, of_systems)
    shared = [metric for metric in first if all(metric in each for each in others)]
    if not shared:
        raise UserError("these systems share no metric that is computed item by item")
    if asked is None:
        return "chrf" if "chrf" in shared else shared[0]
    if (metric := metric_called(asked, set(shared))) not in shared:
        raise UserError(f"there is no metric `{asked}` by item. {did_you_mean(asked, shared)}")
    return metric


def given_texts(item: Item) -> dict[str, str]:
    """What stands above the outputs: the input, if it is text, and then the right answer."""
    texts = item.shown()
    return {"reference": texts["text"]} if texts.keys() == {"text"} else texts


def mark_differences(first: str, second: str) -> tuple[Marked, Marked]:
    """Mark the words outside the longest common subsequence of the two texts."""
    words = [list(_WORD.finditer(text)) for text in (first, second)]
    # A recogniser that writes only capitals would else differ from the other in every word.
    ignores_case = first.isupper() or second.isupper()
    keys = [[each[0].casefold() if ignores_case else each[0] for each in side] for side in words]
    first_differs, second_differs = set(range(len(keys[0]))), set(range(len(keys[1])))
    for block in Indel.opcodes(*keys).as_matching_blocks():
        first_differs -= set(range(block.a, block.a + block.size))
        second_differs -= set(range(block.b, block.b + block.size))
    return _pieces(first, words[0], first_differs), _pieces(second, words[1], second_differs)


def _pieces(text: str, words: list[regex.Match[str]], differing: set[int]) -> Marked:
    """Neighbouring words that differ become one piece."""
    cuts = [0]
    for index in sorted(differing):
        if index - 1 not in differing:
            cuts.append(words[index].start())
        if index + 1 not in differing:
            cuts.append(words[index].end())
    return [text[start:end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]
