"""What the searches of speech families share: transcripts with word times, and tuning."""

from dataclasses import dataclass
from typing import Self

from seqmill.corpora.speech.utterance import Utterance
from seqmill.families.search import Output, Search
from seqmill.scoring.nist import TimedWord, ctm_lines
from seqmill.scoring.transcripts import kaldi_line

TUNED_FILE = "tuned.json"


@dataclass
class Transcript(Output):
    words: list[TimedWord]

    @classmethod
    def of(cls, words: list[TimedWord]) -> Self:
        return cls(" ".join(word.text for word in words), words)


class SpeechSearch(Search):
    def files(self, number: int, item: Utterance, output: Transcript) -> dict[str, str]:
        return {
            **super().files(number, item, output),
            "text": kaldi_line(item.id, output.text),
            "ctm": ctm_lines(item, output.words),
        }


def spread_over(count: int, most: int) -> range:
    """At most `most` indices below `count`, evenly spaced."""
    return range(0, count, -(-count // most))
