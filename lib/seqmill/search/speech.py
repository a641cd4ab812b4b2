"""The base class of the searches that transcribe speech."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product, starmap

import numpy as np

from seqmill.data.audio.pauses import LONGEST_PIECE_S, Cutting, levels_of
from seqmill.data.audio.settings import FRAMES_PER_S
from seqmill.data.dataset import Example
from seqmill.data.views.waveforms import Waveform, waveform_of
from seqmill.models.ensemble import members_of
from seqmill.search.search import Search
from seqmill.tasks.outputs import NbestEntry, Transcript

Span = tuple[float, float]
"""A piece's start and end, as shares of its utterance."""


def best_different(ranked: Iterable[NbestEntry], count: int | None) -> list[NbestEntry]:
    """The first entries with different texts. Several paths, or pieces, may give the same words."""
    by_text: dict[str, NbestEntry] = {}
    for entry in ranked:
        by_text.setdefault(entry.text, entry)
        if len(by_text) == count:
            break
    return list(by_text.values())


class SpeechSearch(Search):
    """A model that reads waveforms gets each long one in pieces, cut at its pauses."""

    needs_word_times = False
    """Set this to get word times from a search that computes them only on request."""
    prefers_long_pieces = False
    """Whether a long recording is better cut into few pieces than at every pause."""
    nbest: int | None = None

    @abstractmethod
    def transcribe(self, examples: Sequence[Example]) -> Callable[[], list[Transcript]]:
        """As `Search.scored`, for examples that need no cutting."""

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Transcript]:
        return self.scored(examples, numbers)()

    def scored(
        self, examples: Sequence[Example], numbers: Sequence[int]
    ) -> Callable[[], list[Transcript]]:
        view = getattr(members_of(self.model)[0], "waveform", None)
        if not view or all(
            len(each["samples"]) <= LONGEST_PIECE_S * view.rate for each in examples
        ):
            return self.transcribe(examples)
        cuts = [self._cut(waveform_of(example), view) for example in examples]
        pieces = [piece for cut in cuts for _, piece in cut]
        size = max(1, int(self.batch_tokens / FRAMES_PER_S / LONGEST_PIECE_S))
        batches = [self.transcribe(pieces[i : i + size]) for i in range(0, len(pieces), size)]

        def finish() -> list[Transcript]:
            found = (transcript for batch in batches for transcript in batch())
            return [self._joined([(span, next(found)) for span, _ in cut]) for cut in cuts]

        return finish

    def _cut(self, samples: np.ndarray, view: Waveform) -> list[tuple[Span, Example]]:
        if len(samples) <= LONGEST_PIECE_S * view.rate:
            return [((0.0, 1.0), view.example_of(samples))]
        spans = Cutting(join=self.prefers_long_pieces).pieces(levels_of(samples, view.rate))
        edges = ((round(start_s * view.rate), round(end_s * view.rate)) for start_s, end_s in spans)
        return [
            (
                (first / len(samples), min(1.0, last / len(samples))),
                view.example_of(samples[first:last]),
            )
            for first, last in edges
        ]

    def _joined(self, pieces: list[tuple[Span, Transcript]]) -> Transcript:
        words, entries = [], [NbestEntry("", {}, 0.0)]
        for (start, end), piece in pieces:
            for word in piece.words:
                first, last = (start + at * (end - start) for at in (word.start, word.end))
                words.append(word._replace(start=first, end=last))
            pairs = product(entries, piece.nbest_entries or ())
            longer = sorted(starmap(NbestEntry.followed_by, pairs), key=lambda entry: -entry.score)
            entries = best_different(longer, self.nbest)
        alterations = frozenset().union(*(piece.alterations for _, piece in pieces))
        nbest = entries if self.nbest else None
        return replace(Transcript.of(words), nbest_entries=nbest, alterations=alterations)
