"""A search cuts a long waveform at its pauses, and joins what it finds in the pieces."""

from itertools import product

import numpy as np
import pytest
from torch import nn

from seqmill.scoring.nist import TimedWord
from seqmill.search.speech import SpeechSearch
from seqmill.tasks.outputs import NbestEntry, Transcript
from tests.sounds import RATE, WaveformAtTestRate, tone

LIST = {"a": -1.0, "": -1.1, "a a": -1.3, "b": -4.0}


class SameList(SpeechSearch):
    def __init__(self, nbest):
        model = nn.Linear(1, 1)
        model.waveform, self.nbest = WaveformAtTestRate(), nbest
        super().__init__(model, batch_tokens=6000)  # Two pieces at a time.

    def transcribe(self, examples):
        entries = [NbestEntry(text, {"acoustic": n}, n) for text, n in LIST.items()][: self.nbest]
        words, listed = [TimedWord("a", 0.25, 0.75, 1.0)], entries if self.nbest else None
        return lambda: [Transcript("a", words, nbest_entries=listed) for _ in examples]


@pytest.mark.parametrize("nbest", [None, 1, 4])
def test_the_pieces_give_words_at_their_times_and_the_best_different_texts(nbest):
    search, second = SameList(nbest), tone(440, 1)
    long = np.tile(np.pad(second, (5 * RATE, 6 * RATE)), 3)
    examples = map(search.model.waveform.example_of, (long, second, 0 * long))
    joined, short, silent = search.search(list(examples), range(3))
    assert [joined.text, short.text, silent.text] == ["a a a", "a", ""]
    middles_s = [36 * (word.start + word.end) / 2 for word in joined.words]
    assert middles_s == pytest.approx([5.5, 17.5, 29.5], abs=0.05)
    assert short == search.search([search.model.waveform.example_of(second)], [0])[0]
    if not nbest:
        assert joined.nbest_entries is None
        return
    totals = {}
    for texts in product(list(LIST)[:nbest], repeat=3):
        text = " ".join(filter(None, texts))
        totals[text] = max(totals.get(text, -np.inf), sum(map(LIST.get, texts)))
    best = sorted(totals, key=totals.get, reverse=True)[:nbest]
    assert [entry.text for entry in joined.nbest_entries] == best
    for entry in joined.nbest_entries:
        assert entry.score == entry.features["acoustic"] == pytest.approx(totals[entry.text])
