"""NIST's formats: CTM for words with their times, and STM for references."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.text.scripts import lacks_word_spaces, split_unspaced


class TimedWord(NamedTuple):
    text: str
    start: float
    """As a share of the utterance, like `end`."""
    end: float
    confidence: float | None
    parts: tuple[tuple[str, float, float], ...] = ()
    """The characters or tokens that spell it, each with its start and end in any unit of time."""

    def timed_parts(self) -> list["TimedWord"]:
        """Where a script has no spaces, a model's word is a whole phrase, and this cuts it up."""
        if not self.parts or not lacks_word_spaces([self.text]):
            return [self]
        first, last = self.parts[0][1], max(end for *_, end in self.parts)
        scale = (self.end - self.start) / (last - first or 1)

        def share(time: float) -> float:
            return self.start + (time - first) * scale

        return [
            TimedWord(text, share(start), share(end), self.confidence)
            for text, start, end in _whole_letters(self.parts)
        ]


def _whole_letters(parts: Iterable[tuple[str, float, float]]) -> Iterator[tuple[str, float, float]]:
    """Join the parts that are punctuation, or that go on with a letter or with a spaced word."""
    (text, start, end), *others = parts
    for more, more_start, more_end in others:
        apart = len(split_unspaced(text)) + len(split_unspaced(more))
        if len(split_unspaced(text + more)) == apart and all(map(_has_letter, (text, more))):
            yield text, start, end
            text, start = "", more_start
        text, end = text + more, max(end, more_end)
    yield text, start, end


def _has_letter(text: str) -> bool:
    return any(map(str.isalnum, text))


def ctm_lines(utterance: Utterance, words: Iterable[TimedWord]) -> str:
    start_s, length_s = utterance.start_s, utterance.duration_s
    return "".join(
        f"{_track(utterance)} {start_s + word.start * length_s:.3f} "
        f"{(word.end - word.start) * length_s:.3f} {word.text}"
        + ("\n" if word.confidence is None else f" {word.confidence:.3f}\n")
        for whole in words
        for word in whole.timed_parts()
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
