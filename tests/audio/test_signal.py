"""Scaling, mixing down and wrong headers never lose the speech."""

import numpy as np
import pytest

from seqmill.data.audio.front_end import FrontEnd, measure_features
from seqmill.data.audio.settings import FeatureSettings
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.views.waveforms import waveform_of
from seqmill.errors import UserError
from seqmill.files.audio import duration_of, mono_blocks, opened, read_samples
from tests.sounds import RATE, WaveformAtTestRate, audio_file, spoken, tone

CLEAN = audio_file(spoken("abcd"))
SPEECH = read_samples(CLEAN, RATE)
SPOILT = {
    "16-bit scale": audio_file(SPEECH * 2**15, subtype="FLOAT"),
    "divided twice": audio_file(SPEECH / 2**15, subtype="FLOAT"),
    "opposite phase": audio_file(np.outer(SPEECH, [1, -1])),
    "opposite and quieter": audio_file(np.outer(SPEECH, [-0.8, 1])),
    "both": audio_file(np.outer(SPEECH, [2**15, -(2**15)]), subtype="DOUBLE"),
}


def for_pretrained_model(content):
    return waveform_of(WaveformAtTestRate().encode(Utterance("a", content=content)))


@pytest.mark.parametrize("content", SPOILT.values(), ids=SPOILT)
def test_every_model_hears_the_same_as_from_a_clean_file(content, tmp_path):
    np.testing.assert_array_equal(for_pretrained_model(content), SPEECH)
    with opened(content) as sound:
        np.testing.assert_array_equal(np.concatenate(list(mono_blocks(sound, 1))), SPEECH)
    clean, spoilt = (Utterance("a", content=each) for each in (CLEAN, content))
    for level_db in (-20, None):
        settings = FeatureSettings(level_db=level_db)
        measure_features(settings, {"parsed.train": [clean]}, tmp_path)
        front_end = FrontEnd(settings, tmp_path)
        np.testing.assert_allclose(front_end.features(spoilt), front_end.features(clean), atol=1e-3)


@pytest.mark.parametrize("gain", [7, 2**7, 2**23, 2**31])
def test_no_scale_is_clipped(gain):
    heard = for_pretrained_model(audio_file(SPEECH * gain, subtype="FLOAT"))
    assert np.corrcoef(heard, SPEECH)[0, 1] > 0.999


def test_ordinary_audio_keeps_its_exact_samples():
    two_speakers = np.stack([tone(440, 1), tone(700, 1)], axis=1).astype(np.float32)
    for samples in (two_speakers, two_speakers * 4, two_speakers / 1000, two_speakers * 0):
        found = read_samples(audio_file(samples, subtype="FLOAT"), RATE)
        np.testing.assert_array_equal(found, samples.mean(axis=1))


def zeroed(content, mark, skip, size):
    start = content.index(mark) + skip
    return content[:start] + bytes(size) + content[start + size :]


@pytest.mark.parametrize(
    "samples",
    [tone(440, 1), tone(440, 0.02), np.zeros(RATE), [0.5]],
    ids=["a second", "short", "silent", "one sample"],
)
def test_a_wav_whose_sizes_are_zero_is_read_whole(samples):
    content = audio_file(samples)
    streamed = zeroed(zeroed(content, b"data", 4, 4), b"RIFF", 4, 4)
    np.testing.assert_array_equal(read_samples(streamed, RATE), read_samples(content, RATE))


def encoded(format, subtype="PCM_16"):
    noise = np.random.default_rng(0).normal(0, 0.1, 4 * RATE)
    return audio_file(noise, subtype=subtype, format=format)


@pytest.mark.parametrize(
    "format, subtype, spoil, message",
    [
        ("AU", "PCM_16", lambda file: zeroed(file, b".snd", 8, 4), "says that it has no samples"),
        ("RF64", "PCM_16", lambda file: zeroed(file, b"ds64", 8, 24), "has no samples"),
        *(
            (name, "PCM_16", lambda file: file[:9000], "cut short")
            for name in ("AU", "RF64", "W64")
        ),
        ("OGG", "VORBIS", lambda file: file[:-500], "cut short"),
        ("OGG", "OPUS", lambda file: file * 2, "several files joined"),
        ("FLAC", "PCM_16", lambda file: file * 2, "several files joined"),
    ],
)
def test_a_file_of_which_only_a_part_can_be_read_is_refused(
    format, subtype, spoil, message, tmp_path
):
    whole, path = encoded(format, subtype), tmp_path / "audio"
    path.write_bytes(whole)
    assert duration_of(whole) == duration_of(path) == 4
    path.write_bytes(spoil(whole))
    for source in (path, path.read_bytes()):
        with pytest.raises(UserError, match=message):
            duration_of(source)
