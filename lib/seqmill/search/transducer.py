"""A transducer's beam search, by alignment length (Saon and others, 2020). Beam 1 is greedy search.

Each step adds one symbol to every hypothesis: a blank, which moves it to the next frame, or a label.
So hypotheses with the same labels are at the same frame, and their probabilities are added. A
frame may have any number of labels, which characters need.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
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
    labels: Labels
    total: float


class TransducerSearch(LabelSearch):
    def start(
        self, examples: Sequence[Example], memory: dict
    ) -> Callable[[], list[list[Labelled]]]:
        return partial(self._find, self.model.joiner(examples, memory=memory))

    def _find(self, joiner: Joiner) -> list[list[Labelled]]:
        beam, blank, wanted = self.decode.beam, len(self.units), self.nbest or 1
        live = [_Live(place, (), 0.0) for place in range(len(joiner.frames))]
        ended: list[dict[Labels, float]] = [{} for _ in live]
        histories: dict[Labels, History] = {(): self.word_model.start} if self.weights else {}
        step = 0
        while live:
            scores = self._scores(joiner, live, step, histories)  # [hypotheses, units + 1]
            count = min(beam, blank + 1)
            symbols = np.argpartition(-scores, count - 1, axis=1)[:, :count]
            totals = np.take_along_axis(scores, symbols, axis=1)
            beams: dict[int, dict[Labels, float]] = {each.place: {} for each in live}
            for each, row, added in zip(live, symbols.tolist(), totals.tolist(), strict=True):
                candidates = beams[each.place]
                for symbol, more in zip(row, added, strict=True):
                    labels, total = (
                        each.labels if symbol == blank else (*each.labels, symbol),
                        each.total + more,
                    )
                    if total > -np.inf:
                        candidates[labels] = (
                            _log_add(candidates[labels], total) if labels in candidates else total
                        )
            live, step = [], step + 1
            for place, candidates in beams.items():
                going_on = []
                for labels, total in sorted(candidates.items(), key=lambda each: -each[1])[:beam]:
                    if step - len(labels) == joiner.frames[place]:
                        ended[place][labels] = total
                    else:
                        going_on.append(_Live(place, labels, total))
                best = sorted(ended[place].values())[-wanted:]
                # Without a language model scores only fall, so even all together cannot catch up.
                hopeless = (
                    not (self.weights or self.decode.length_penalty)
                    and len(best) == wanted
                    and best[0] > np.logaddexp.reduce([-np.inf, *(each.total for each in going_on)])
                )
                live += [] if hopeless else going_on
        return [self._ranked(found) for found in ended]

    def _scores(
        self, joiner: Joiner, live: list[_Live], step: int, histories: dict[Labels, History]
    ) -> np.ndarray:
        blank, start = len(self.units), (len(self.units),) * joiner.context
        table = np.array(
            [
                (
                    each.place,
                    step - len(each.labels),
                    *(start + each.labels[-joiner.context :])[-joiner.context :],
                )
                for each in live
            ]
        )
        rows = to_device(torch.from_numpy(table), self.device)
        scores = joiner.scores(rows[:, 0], rows[:, 1], rows[:, 2:]).cpu().numpy().astype(float)
        frames = np.array(joiner.frames)[table[:, 0]]
        scores[step - table[:, 1] >= LABELS_PER_FRAME * frames, :blank] = -np.inf
        if self.weights:
            if new := list({each.labels for each in live} - histories.keys()):
                before, tokens = (
                    [histories[each[:-1]] for each in new],
                    [FIRST_UNIT + each[-1] for each in new],
                )
                histories.update(zip(new, self.word_model.advance(before, tokens), strict=True))
            weight, bonus = self.fusion
            more = (
                weight * self.word_model.next_scores([histories[each.labels] for each in live])
                + bonus
            )
            scores[:, :blank] += more[:, FIRST_UNIT:]
            scores[:, blank] += more[:, END] * (
                table[:, 1] + 1 == frames
            )  # The last blank ends it.
        return scores

    def _ranked(self, ended: dict[Labels, float]) -> list[Labelled]:
        found = (
            Labelled(list(labels), total, total / (len(labels) + 1) ** self.decode.length_penalty)
            for labels, total in ended.items()
        )
        return sorted(found, key=lambda each: -each.score)


def _log_add(one: float, other: float) -> float:
    return max(one, other) + math.log1p(math.exp(-abs(one - other)))
