"""Times for the letters of a script without spaces."""

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.engine.trained.recordings import Piece
from seqmill.engine.trained.transcript_formats import as_srt
from seqmill.scoring.nist import TimedWord, ctm_lines
from seqmill.tasks.outputs import Transcript

CLIP = Utterance("clip", recording="r", duration_s=16)


def word(*texts):
    """Each of the texts lasts a second."""
    parts = tuple((text, 50 * n, 50 * (n + 1)) for n, text in enumerate(texts))
    return TimedWord("".join(texts), 0, len(texts) / 16, None, parts)


def entries(*texts):
    return [" ".join(line.split()[2:]) for line in ctm_lines(CLIP, [word(*texts)]).splitlines()]


def test_a_phrase_is_timed_by_its_parts_and_a_word_as_a_whole():
    assert entries("「", "今日", "は", "G", "PU", "です", "。") == [
        "0.000 2.000 「今日",
        "2.000 1.000 は",
        "3.000 2.000 GPU",
        "5.000 2.000 です。",
    ]
    assert entries(*"วันนี้อากาศดี")[:3] == ["0.000 2.000 วั", "2.000 1.000 น", "3.000 3.000 นี้"]
    assert entries(*"散步") == ["0.000 2.000 散步"]
    assert entries(*"weather") == ["0.000 7.000 weather"]


def test_subtitles_cut_a_long_phrase_and_add_no_spaces():
    transcript = Transcript.of([word(*"今日はとてもいい天気です")])
    cues = as_srt([(Piece(CLIP, is_last=True), transcript)])
    assert [cue.splitlines()[1:3] for cue in cues] == [
        ["00:00:00,000 --> 00:00:07,000", "今日はとてもい"],
        ["00:00:07,000 --> 00:00:12,000", "い天気です"],
    ]
