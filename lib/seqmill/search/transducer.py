"""A transducer's beam search, by alignment length (Saon and others, 2020). Beam 1 is greedy search.

Each step adds one symbol to every hypothesis: a label, or a blank, which moves it on by a frame.
So hypotheses with the same labels are at the same frame, and their probabilities are added. A
frame may have any number of labels, which characters need.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from heapq import nlargest
from typing import NamedTuple

import numpy as np
import torch

from seqmill.data.dataset import Example
from seqmill.data.text.bpe import END
from seqmill.data.text.units import FIRST_UNIT
from seqmill.models.hardware.devices import to_device
from seqmill.models.scorers import Joiner
from seqmill.search.fusion import History
from seqmill.search.labels import Labelled, LabelSearch

LABELS_PER_FRAME = 3
"""On average over an utterance, so that the search ends."""

Labels = tuple[int, ...]


class _Live(NamedTuple):
    place: int
    """Its input's, in the batch."""
    frame: int
    labels: Labels
    total: float


class TransducerSearch(LabelSearch):
    def start(
        self, examples: Sequence[Example], memory: dict
    ) -> Callable[[], list[list[Labelled]]]:
        return partial(self._find, self.model.joiner(examples, memory=memory))

    def _find(self, joiner: Joiner) -> list[list[Labelled]]:
        live = [_Live(place, 0, (), 0.0) for place in range(len(joiner.frames))]
        ended: list[dict[Labels, float]] = [{} for _ in live]
        histories: dict[Labels, History] = {(): self.word_model.start} if self.weights else {}
        beam, steps = self.decode.beam, 0
        while live:
            scores = self._acoustic_scores(joiner, live)
            if self.weights:
                scores += self._language_scores(live, joiner.frames, histories)
            by_input, live, steps = _continuations(live, scores, beam), [], steps + 1
            for place, totals in by_input.items():
                # Those that have ended keep their places in the beam, so that the search stops.
                floor = min(nlargest(beam, [*totals.values(), *ended[place].values()]))
                for labels in nlargest(beam, totals, key=totals.__getitem__):
                    frame, total = steps - len(labels), totals[labels]
                    if frame == joiner.frames[place]:
                        ended[place][labels] = total
                    elif total >= floor:
                        live.append(_Live(place, frame, labels, total))
        return list(map(self._ranked, ended))

    def _acoustic_scores(self, joiner: Joiner, live: list[_Live]) -> np.ndarray:
        """[hypotheses, units + 1], with the blank last."""
        size = joiner.context
        start = (len(self.units),) * size
        table = [(each.place, each.frame, *(start + each.labels[-size:])[-size:]) for each in live]
        rows = to_device(torch.from_numpy(np.array(table)), self.device)
        scores = joiner.scores(rows[:, 0], rows[:, 1], rows[:, 2:]).cpu().numpy().astype(float)
        is_full = [
            len(each.labels) >= LABELS_PER_FRAME * joiner.frames[each.place] for each in live
        ]
        scores[is_full, :-1] = -np.inf
        return scores

    def _language_scores(
        self, live: list[_Live], frames: list[int], histories: dict[Labels, History]
    ) -> np.ndarray:
        """The same shape. Only an utterance's last blank has a score, that of the sentence's end.
        New labellings are added to `histories`."""
        if new := list({each.labels for each in live} - histories.keys()):
            before = [histories[labels[:-1]] for labels in new]
            tokens = [FIRST_UNIT + labels[-1] for labels in new]
            histories.update(zip(new, self.word_model.advance(before, tokens), strict=True))
        weight, bonus = self.fusion
        by_token = weight * self.word_model.next_scores([histories[each.labels] for each in live])
        newest = [FIRST_UNIT + each.labels[-1] if each.labels else END for each in live]
        by_token = by_token + bonus[self.is_in_word[newest]]
        is_last = [each.frame + 1 == frames[each.place] for each in live]
        return np.column_stack([by_token[:, FIRST_UNIT:], by_token[:, END] * is_last])

    def _ranked(self, ended: dict[Labels, float]) -> list[Labelled]:
        found = (
            Labelled(list(labels), total, total / (len(labels) + 1) ** self.decode.length_penalty)
            for labels, total in ended.items()
        )
        return sorted(found, key=lambda each: -each.score)


def _continuations(
    live: list[_Live], scores: np.ndarray, beam: int
) -> dict[int, dict[Labels, float]]:
    """By input, the total of each labelling that one of a hypothesis's best symbols leads to."""
    blank, count = scores.shape[1] - 1, min(beam, scores.shape[1])
    symbols = np.argpartition(-scores, count - 1, axis=1)[:, :count]
    best = np.take_along_axis(scores, symbols, axis=1)
    by_input = defaultdict[int, dict[Labels, float]](dict)
    for each, own_symbols, own_scores in zip(live, symbols.tolist(), best.tolist(), strict=True):
        for symbol, score in zip(own_symbols, own_scores, strict=True):
            if math.isfinite(score):
                labels = each.labels if symbol == blank else (*each.labels, symbol)
                totals, total = by_input[each.place], each.total + score
                totals[labels] = _log_add(totals[labels], total) if labels in totals else total
    return by_input


def _log_add(one: float, other: float) -> float:
    return max(one, other) + math.log1p(math.exp(-abs(one - other)))
