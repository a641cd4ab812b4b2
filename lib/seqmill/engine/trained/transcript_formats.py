"""The output formats of `seqmill predict` for speech. Each yields its text as it is decoded."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.engine.trained.recordings import Piece
from seqmill.errors import UserError
from seqmill.files.lines import one_line
from seqmill.scoring.nist import TimedWord, ctm_lines
from seqmill.tasks.outputs import Output, Transcript

Transcribed = Iterable[tuple[Piece, Output]]

# The usual limits for subtitles: two lines of 42 characters, shown for at most seven seconds.
LINE_LENGTH, LINES_IN_A_CUE, LONGEST_CUE_S = 42, 2, 7.0
SHORTEST_CUE_S = 0.01
SENTENCE_ENDS = tuple(".?!。？！।؟")


def as_text(transcribed: Transcribed) -> Iterator[str]:
    """One line for each file."""
    space = ""
    for piece, output in transcribed:
        if text := " ".join(output.text.splitlines()):
            yield space + text
            space = " "
        if piece.is_last:
            yield "\n"
            space = ""


def as_segments(transcribed: Transcribed) -> Iterator[str]:
    """One line for each piece: its file, start and end in seconds, and text, between tabs."""
    for utterance, output in _spoken(transcribed):
        times = f"{utterance.start_s:.2f}\t{utterance.start_s + utterance.duration_s:.2f}"
        yield f"{one_line(utterance.id)}\t{times}\t{one_line(output.text)}\n"


def as_ctm(transcribed: Transcribed) -> Iterator[str]:
    for utterance, output in _spoken(transcribed):
        if not isinstance(output, Transcript):
            raise UserError("this model gives no times for words. Use `--format segments`.")
        yield ctm_lines(utterance, output.words)


def as_srt(transcribed: Transcribed) -> Iterator[str]:
    cues = (cue for utterance, output in _spoken(transcribed) for cue in _cues(utterance, output))
    for number, cue in enumerate(cues, 1):
        end_s = max(cue.end_s, cue.start_s + SHORTEST_CUE_S)
        lines = "\n".join(_lines(cue.text))
        yield f"{number}\n{_timecode(cue.start_s)} --> {_timecode(end_s)}\n{lines}\n\n"


def evenly_timed(transcribed: Transcribed) -> Transcribed:
    """For subtitles of a translation. Its words were not spoken, so they share a piece's time."""
    for piece, output in transcribed:
        words = output.text.split()
        timed = (
            TimedWord(word, n / len(words), (n + 1) / len(words), None)
            for n, word in enumerate(words)
        )
        yield piece, Transcript.of(list(timed))


def _spoken(transcribed: Transcribed) -> Iterator[tuple[Utterance, Output]]:
    for piece, output in transcribed:
        if output.text.strip():
            if not piece.utterance.duration_s:
                raise UserError(f"{piece.utterance.id} holds no waveform, so it has no times")
            yield piece.utterance, output


class _Cue(NamedTuple):
    text: str
    start_s: float
    end_s: float


def _cues(utterance: Utterance, output: Output) -> Iterator[_Cue]:
    """Group words into subtitles. A subtitle ends at the end of a sentence, or when it is full."""
    words = output.words if isinstance(output, Transcript) else [TimedWord(output.text, 0, 1, None)]
    cue = None
    spaced = (
        (" " if place == 0 else "", part)
        for word in words
        for place, part in enumerate(word.timed_parts())
    )
    for space, word in spaced:
        start_s, end_s = (utterance.start_s + at * utterance.duration_s for at in word[1:3])
        if cue:
            longer = _Cue(cue.text + space + word.text, cue.start_s, end_s)
            fits = (
                len(_lines(longer.text)) <= LINES_IN_A_CUE and end_s - cue.start_s <= LONGEST_CUE_S
            )
            ends_sentence = cue.text.endswith(SENTENCE_ENDS) and len(cue.text) > LINE_LENGTH // 2
            if fits and not ends_sentence:
                cue = longer
                continue
            yield cue
        cue = _Cue(word.text, start_s, end_s)
    if cue:
        yield cue


def _lines(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_LENGTH, break_on_hyphens=False)


def _timecode(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d},{milliseconds:03d}"
