"""NIST's formats: CTM for words with their times, and STM for references."""

from collections.abc import Iterable
from typing import NamedTuple

from seqmill.corpora.speech.utterance import Utterance


class TimedWord(NamedTuple):
    text: str
    start: float
    """As a share of the utterance, like `end`."""
    end: float
    confidence: float | None


def ctm_lines(utterance: Utterance, words: Iterable[TimedWord]) -> str:
    start_s, length_s = utterance.start_s, utterance.duration_s
    return "".join(
        f"{_track(utterance)} {start_s + word.start * length_s:.3f} "
        f"{(word.end - word.start) * length_s:.3f} {word.text}"
        + ("\n" if word.confidence is None else f" {word.confidence:.3f}\n")
        for word in words
    )


def stm_line(utterance: Utterance, reference: str) -> str:
    start_s, end_s = utterance.start_s, utterance.start_s + utterance.duration_s
    speaker = _field(utterance.speaker or "unknown")
    # The label keeps a first word such as <noise> from being taken for one.
    return f"{_track(utterance)} {speaker} {start_s:.3f} {end_s:.3f} <o> {reference}\n"


def _track(utterance: Utterance) -> str:
    return f"{_field(utterance.recording)} {utterance.channel + 1}"


def _field(text: str) -> str:
    return "_".join(text.split())
