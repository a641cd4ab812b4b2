"""`seqmill predict` on long audio, with a model that a release has stored."""

import gzip
import re

import numpy as np
import pytest
import soundfile

from seqmill.errors import UserError
from tests.project import command
from tests.released.test_released import ARCHIVES, unpacked
from tests.sounds import RATE, sentences, spoken

TEXTS = sentences(30, seed=4)
EVERY_S = 3


def write_recording(path, channels=1):
    """Each sentence starts at the second second of its three."""
    samples = np.random.default_rng(0).normal(0, 0.01, (len(TEXTS), EVERY_S * RATE))
    for row, text in zip(samples, TEXTS, strict=True):
        row[RATE : RATE + len(spoken(text))] = spoken(text)
    soundfile.write(path, np.tile(samples.reshape(-1, 1), (1, channels)), RATE)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    archive = next(path for path in ARCHIVES if "deepspeech2" in path.name)
    return unpacked(archive, tmp_path_factory.mktemp("released")).results / "experiments/base/model"


def test_all_formats_tell_the_same_words_at_the_right_times(model, tmp_path):
    path = write_recording(tmp_path / "a talk.flac")
    segments = [
        line.split("\t")
        for line in command("predict", model, path, "--format=segments").splitlines()
    ]
    assert [int(float(start) // EVERY_S) for _, start, _, _ in segments] == list(range(len(TEXTS)))
    assert sum(text in found for text, (*_, found) in zip(TEXTS, segments, strict=True)) > 20
    words = " ".join(text for *_, text in segments)
    assert command("predict", model, path, path) == f"{words}\n" * 2

    ctm = [line.split() for line in command("predict", model, path, "--format=ctm").splitlines()]
    assert " ".join(row[4] for row in ctm) == words and ctm[0][:2] == ["a_talk", "1"]
    assert all(0.6 < float(row[2]) % EVERY_S < 2 for row in ctm)

    srt = command("predict", model, path, "--format=srt")
    cues = re.findall(r"(\d+)\n00:(\d\d):(\d\d),\d{3} --> 00:\d\d:\d\d,\d{3}\n(.+)\n\n", srt)
    assert " ".join(cue[3] for cue in cues) == words
    assert [(int(n), (60 * int(m) + int(s)) // EVERY_S + 1) for n, m, s, _ in cues] == [
        (number, number) for number in range(1, len(TEXTS) + 1)
    ]


def test_ordinary_variants_give_the_same_text_and_silence_keeps_its_line(model, tmp_path):
    plain = write_recording(tmp_path / "plain.wav")
    (packed := tmp_path / "packed.wav.gz").write_bytes(gzip.compress(plain.read_bytes(), 1))
    stereo = write_recording(tmp_path / "stereo.wav", channels=2)
    soundfile.write(silent := tmp_path / "silent.wav", np.zeros(40 * RATE), RATE)
    content = plain.read_bytes()  # A recorder that was stopped has not written the data's size.
    (unclosed := tmp_path / "unclosed.wav").write_bytes(content[:40] + bytes(4) + content[44:])
    text, *others = command("predict", model, plain, silent, packed, stereo, unclosed).splitlines()
    assert others == ["", text, text, text]
    mp3 = command("predict", model, write_recording(tmp_path / "a.mp3"), "--format=segments")
    assert float(mp3.splitlines()[-1].split("\t")[1]) // EVERY_S == len(TEXTS) - 1

    plain.write_bytes(plain.read_bytes()[:-100_000])
    with pytest.raises(UserError, match=r"plain.wav`: the audio is cut short"):
        command("predict", model, plain)
    with pytest.raises(UserError, match="one file"):
        command("predict", model, stereo, silent, "--format=srt")
