"""What the searches of speech families share: transcripts with word times, and tuning."""

import json
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.scoring.nist import TimedWord, ctm_lines
from seqmill.scoring.transcripts import kaldi_line
from seqmill.search.search import Output, Search, nbest_line

TUNED_FILE = "tuned.json"


class Hypothesis(NamedTuple):
    """An entry of an n-best list."""

    text: str
    features: dict[str, float]
    """The parts of its score, before their weights."""
    score: float


@dataclass
class Transcript(Output):
    words: list[TimedWord]
    hypotheses: list[Hypothesis] | None = None
    """With `decode.nbest`: different word sequences, best first."""

    @property
    def confidence(self) -> float:
        """The mean of its words' confidences, or 0 if it has none."""
        return fmean([word.confidence or 0.0 for word in self.words] or [0.0])

    @classmethod
    def of(cls, words: list[TimedWord]) -> Self:
        return cls(" ".join(word.text for word in words), words)


class SpeechSearch(Search):
    needs_word_times = False
    """Set this to get word times from a search that computes them only on request."""
    prefers_long_pieces = False
    """Whether a long recording is better cut into few pieces than at every pause."""

    def files(self, number: int, item: Utterance, output: Transcript) -> dict[str, str]:
        record = {"id": item.id, "text": output.text, "confidence": round(output.confidence, 4)}
        files = {
            **super().files(number, item, output),
            "text": kaldi_line(item.id, output.text),
            "ctm": ctm_lines(item, output.words),
            "jsonl": json.dumps(record, ensure_ascii=False) + "\n",
        }
        if output.hypotheses is not None:
            files["nbest"] = "".join(nbest_line(number, *each) for each in output.hypotheses)
        return files
