"""`seqmill align`, with a model that a release has stored.

tests/ideas/test_every_family.py tries the other families."""

import tracemalloc

import numpy as np
import pytest
import soundfile

from seqmill.data.text.ctc_paths import best_path_of, runs_of
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.units import SPACE, Characters
from seqmill.engine.trained.word_times import _spelled
from seqmill.errors import UserError
from seqmill.search.ctc import forced
from tests.deepspeech2.test_long_recordings import EVERY_S, TEXTS, model, write_recording  # noqa: F401
from tests.project import command
from tests.sounds import RATE, spoken

LETTER_S = 0.06


@pytest.fixture
def align(model, tmp_path):  # noqa: F811
    def rows(text, said="ab cad bc", *options, encoding="utf-8"):
        audio = tmp_path / "a talk.wav"
        if isinstance(said, str):
            soundfile.write(audio, spoken(said), RATE)
        else:
            said(audio)
        (tmp_path / "text").write_bytes(text.encode(encoding))
        printed = command("align", model, audio, tmp_path / "text", *options)
        return [line.split() for line in printed.splitlines()]

    return rows


def test_words_come_out_as_written_with_their_times(align):
    rows = align("“Ab, —\r\n\r\nCAD\tb'c!”\r\n", encoding="utf-16")
    assert [row[4] for row in rows] == ["“Ab,", "CAD", "b'c!”"] and rows[0][:2] == ["a_talk", "1"]
    spans = [(float(start), float(start) + float(length)) for _, _, start, length, *_ in rows]
    np.testing.assert_allclose(spans, LETTER_S * np.array([(0, 2), (3, 6), (7, 9)]), atol=0.07)
    assert float(align("ab dab bc")[1][5]) < 0.5 < float(rows[1][5])


def test_a_long_recording_is_aligned_in_windows_as_it_is_whole(align, monkeypatch):
    whole = align("\n".join(TEXTS), write_recording)
    sentences, places = np.transpose(
        [
            (number, place)
            for number, text in enumerate(TEXTS)
            for place in range(len(text))
            if f" {text}"[place] == " "
        ]
    )
    errors = [float(row[2]) for row in whole] - (EVERY_S * sentences + 1 + LETTER_S * places)
    # This model has never heard a pause, so it may start a sentence in the noise before it.
    assert np.mean(abs(errors[places > 0]) < 0.02) > 0.9 and np.mean(abs(errors) < 0.3) > 0.9
    monkeypatch.setattr(forced, "WINDOW_FRAMES", 1000)
    assert align("\n".join(TEXTS), write_recording) == whole


@pytest.mark.parametrize(
    "text, said, message",
    [
        ("ab\nab 12é", "ab", "line 2: the model cannot spell `12é`, as it lacks `1` `2` `é`"),
        ("ab cad " * 20, "ab", "the 40 words of .* too long for the audio"),
        ("ab cad " * 2000, write_recording, "too long for the audio"),
        (" - \n", "ab", "holds no words"),
        ("ab", lambda path: soundfile.write(path, np.zeros(40 * RATE), RATE), "holds no sound"),
        ("ab", lambda path: path.write_text("ab", encoding="utf-8"), "a talk.wav"),
    ],
    ids=["letters", "too long", "too long for hours", "no words", "silence", "no audio"],
)
def test_what_cannot_be_aligned_is_refused(align, text, said, message):
    with pytest.raises(UserError, match=message):
        align(text, said)


def test_windows_find_the_best_path_in_memory_that_does_not_grow_with_the_frames(monkeypatch):
    random, blank = np.random.default_rng(0), 30
    path = random.integers(blank, size=2000).repeat(2)
    path[random.random(len(path)) < 0.5] = path[1500:1900] = blank  # A pause longer than a window.
    emissions = np.log(random.dirichlet([1] * (blank + 1), len(path)))
    emissions[range(len(path)), path] += 12
    labels, times = path[runs_of(path, blank)[0]], np.arange(len(path))[:, None] + [0, 1]
    expected = np.column_stack(runs_of(best_path_of(labels, emissions), blank))

    monkeypatch.setattr(forced, "WINDOW_FRAMES", 200)
    tracemalloc.start()
    found = forced.align_labels(
        labels, zip(np.split(emissions, 50), np.split(times, 50), strict=True)
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(found[:, :2], expected)
    assert peak < len(path) * len(labels) / 5  # The whole table has two bytes for each pair.


def test_a_script_without_spaces_is_aligned_letter_by_letter(tmp_path):
    (tmp_path / "text").write_text("你好，世界你好。\n世界你好", encoding="utf-8")
    units = Characters([SPACE, *"你好世界"])
    words, labels = _spelled(tmp_path / "text", None, units, Normalization())
    assert units.decode(labels) == "你好世界你好 世界你好"
    assert [units.decode(labels[first:end]) for _, first, end in words] == [*"你好世界你好世界你好"]
