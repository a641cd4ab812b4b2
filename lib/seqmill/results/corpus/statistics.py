"""One pass over a parsed split, in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.format import Item
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ParsedSplit

ITEMS_SAMPLED = 2000
PERCENTILES = {"min": 0, "5%": 5, "50%": 50, "95%": 95, "99%": 99, "max": 100}

# A sentence and its translation have similar lengths. If source lengths correlate better with those
# of the targets a few lines away than with their own, a line is missing on one side.
PAIRS_PER_WINDOW, FEWEST_PAIRS, MOST_LINES_OFF = 128, 20, 5
LEAST_CORRELATION, LEAST_LEAD = 0.7, 0.4


@dataclass
class Side:
    """The texts that items have under one name, such as `source`."""

    lengths: Counter[int] = field(default_factory=Counter)
    """How many texts have each number of tokens, which white space separates."""
    characters: int = 0
    alphabet: set[str] = field(default_factory=set)

    def add(self, texts: Sequence[str]) -> None:
        self.lengths.update(map(len, map(str.split, texts)))
        self.characters += sum(map(len, texts))
        self.alphabet.update("".join(texts))

    @property
    def tokens(self) -> int:
        return sum(length * count for length, count in self.lengths.items())


@dataclass
class Statistics:
    parsed: ParsedSplit[Any]
    sides: defaultdict[str, Side] = field(default_factory=lambda: defaultdict(Side))
    tallies: defaultdict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    """Counts of items by `labels`, `speakers`, `sample_rates` and so on."""
    centiseconds: Counter[int] = field(default_factory=Counter)
    """How many utterances have each duration."""
    seconds: float = 0.0
    sample: list[tuple[int, Any]] = field(default_factory=list)
    """Items from all over the split, with their numbers from 0."""
    misalignment: tuple[int, int] | None = None
    """If source and target look misaligned: the index of the first such window, and the shift."""

    @classmethod
    def of(cls, parsed: ParsedSplit[Any]) -> "Statistics":
        statistics, stride, first = cls(parsed), -(-len(parsed) // ITEMS_SAMPLED), 0
        items = iter(parsed)
        while batch := list(islice(items, 32 * PAIRS_PER_WINDOW)):
            statistics._add(batch, first)
            numbers = range(-first % stride, len(batch), stride)
            statistics.sample += [(first + number, batch[number]) for number in numbers]
            first += len(batch)
        return statistics

    def sampled_texts(self, side: str) -> list[str]:
        return [text for _, item in self.sample if (text := texts_of(item).get(side)) is not None]

    def _add(self, batch: list[Any], first: int) -> None:
        by_side = defaultdict(list)
        for item in batch:
            for side, text in texts_of(item).items():
                by_side[side].append(text)
        for side, texts in by_side.items():
            self.sides[side].add(texts)

        if isinstance(batch[0], Utterance):
            self._add_utterances(batch)
        elif isinstance(batch[0], Tree):
            self.tallies["labels"].update(tree.labels[-1] for tree in batch if tree.labels[-1])
        elif isinstance(batch[0], Conversation):
            self.tallies["turns"].update(len(each.turns) for each in batch)
        elif isinstance(batch[0], Pair) and len(by_side["target"]) == len(batch):
            self.tallies["references"].update(len(pair.more_targets) + 1 for pair in batch)
            if not self.misalignment and (
                found := _find_shift(by_side["source"], by_side["target"])
            ):
                self.misalignment = (first + found[0], found[1])

    def _add_utterances(self, batch: list[Utterance]) -> None:
        from seqmill.files.audio import layout_of
        from seqmill.files.matrices import is_matrix

        for utterance in batch:
            self.seconds += utterance.duration_s
            self.centiseconds[round(100 * utterance.duration_s)] += 1
            if utterance.speaker:
                self.tallies["speakers"][utterance.speaker] += 1
            if not is_matrix(content := utterance.read()):
                rate, channels = layout_of(content)
                self.tallies["sample_rates"][rate] += 1
                self.tallies["channels"][channels] += 1


def texts_of(item: Item) -> dict[str, str]:
    """The item's texts by side. A conversation's turn markers are left out, as they are not
    tokens."""
    return {"text": " ".join(item.turns)} if isinstance(item, Conversation) else item.texts()


def percentiles(counts: Counter[int]) -> dict[str, int]:
    """The PERCENTILES of values with these counts, without interpolation."""
    values = sorted(counts)
    cumulative = np.cumsum([counts[value] for value in values])
    places = np.searchsorted(
        cumulative, np.array(list(PERCENTILES.values())) * cumulative[-1] / 100
    )
    return {name: values[place] for name, place in zip(PERCENTILES, places.tolist(), strict=True)}


def _find_shift(sources: list[str], targets: list[str]) -> tuple[int, int] | None:
    lengths = np.log1p([list(map(len, sources)), list(map(len, targets))])
    for start in range(0, len(sources) - FEWEST_PAIRS + 1, PAIRS_PER_WINDOW):
        window = lengths[:, start : start + PAIRS_PER_WINDOW]
        if (in_step := _correlation(window, 0)) > 1 - LEAST_LEAD:
            continue
        shifts = range(-MOST_LINES_OFF, MOST_LINES_OFF + 1)
        best, shift = max((_correlation(window, shift), shift) for shift in shifts)
        # With few pairs, a high correlation is more likely by chance, so require a higher one.
        needed = max(LEAST_CORRELATION, np.tanh(5 / np.sqrt(window.shape[1] - MOST_LINES_OFF)))
        if best > max(needed, in_step + LEAST_LEAD):
            return start, shift
    return None


def _correlation(lengths: np.ndarray, shift: int) -> float:
    """The correlation of each source's length with that of the target `shift` lines below it."""
    sources = lengths[0, max(-shift, 0) : lengths.shape[1] - max(shift, 0)]
    targets = lengths[1, max(shift, 0) : lengths.shape[1] - max(-shift, 0)]
    sources, targets = sources - sources.mean(), targets - targets.mean()
    return float(sources @ targets / max(1e-9, np.sqrt((sources @ sources) * (targets @ targets))))
