import struct
from io import BytesIO

import numpy as np
import pytest

from seqmill.data.audio.features import compute_features
from seqmill.data.audio.settings import FeatureSettings
from seqmill.errors import UserError
from seqmill.files.audio import cut, duration_of, read_samples
from seqmill.files.audio_headers import survey_mp3
from seqmill.files.matrices import read_kaldi_matrix, read_npy, to_npy
from tests.sounds import RATE, audio_file, tone


def chord(rate):
    return sum(tone(hertz, 0.5, rate) for hertz in range(110, 3500, 170)) / 8


def features(content):
    return compute_features(read_samples(content, 16000), FeatureSettings(max_freq=3500))


@pytest.mark.parametrize(
    "rate, subtype, format",
    [
        (8000, "PCM_16", "WAV"),
        (44100, "PCM_16", "WAV"),
        (16000, "PCM_24", "WAV"),
        (48000, "FLOAT", "WAV"),
        (16000, "PCM_16", "FLAC"),
        (16000, "PCM_16", "NIST"),
    ],
)
@pytest.mark.parametrize("stereo", [False, True])
def test_all_ways_to_store_a_sound_give_matching_features(rate, subtype, format, stereo):
    samples = np.outer(chord(rate), [1.2, 0.3]) if stereo else chord(rate)
    found = features(audio_file(samples, rate, subtype, format))
    np.testing.assert_allclose(found[1:], features(audio_file(chord(16000), 16000))[1:], atol=0.05)


SHORTEN = b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"


@pytest.mark.parametrize(
    "content, message",
    [
        (SHORTEN.ljust(2000), "sph2pipe"),
        (b"", "file is empty"),
        (b"<html>", "damaged or of an unknown kind"),
        (audio_file(tone(440, 1))[:5000], "cut short: it has 4,956 of 16,000 bytes"),
        (audio_file(chord(RATE), format="FLAC")[:-500], "damaged"),
        (audio_file([0.0, np.nan], subtype="FLOAT"), "not numbers"),
    ],
    ids=["shorten", "empty", "text", "half a WAV", "half a FLAC", "NaN"],
)
def test_unreadable_audio_is_explained(content, message):
    with pytest.raises(UserError, match=message):
        read_samples(content, RATE)


def test_a_wav_from_a_pipe_need_not_know_its_size():
    content = bytearray(audio_file(tone(440, 1)))
    content[4:8] = content[40:44] = struct.pack("<I", 0x7FFFF000)
    assert duration_of(bytes(content)) == 1


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_a_cut_keeps_its_samples_exactly(subtype):
    right = tone(440, 1)
    content = audio_file(np.stack([tone(900, 1), right], axis=1), subtype=subtype)
    expected = read_samples(audio_file(right, subtype=subtype), RATE)
    np.testing.assert_array_equal(read_samples(cut(content, 0.25, 1.2, [1]), RATE), expected[2000:])
    with pytest.raises(UserError, match="its recording ends at 1 s"):
        cut(content, 0.25, 2, [])
    with pytest.raises(UserError, match="has 2 channel"):
        cut(content, 0, None, [2])


# The compressed ones span -1 to 1.
KALDI_MATRICES = {
    "text": b" [\n  -1 1 \n  1 -1 ]\n",
    "float": b"\0BFM " + struct.pack("<bibi4f", 4, 2, 4, 2, -1, 1, 1, -1),
    "double": b"\0BDM " + struct.pack("<bibi4d", 4, 2, 4, 2, -1, 1, 1, -1),
    "two bytes": b"\0BCM2 " + struct.pack("<ffii4H", -1, 2, 2, 2, 0, 65535, 65535, 0),
    "one byte": b"\0BCM3 " + struct.pack("<ffii4B", -1, 2, 2, 2, 0, 255, 255, 0),
    "quartiles": b"\0BCM "
    + struct.pack("<ffii8H4B", -1, 2, 2, 2, *[0, 0, 65535, 65535] * 2, 64, 192, 255, 0),
}


@pytest.mark.parametrize("content", KALDI_MATRICES.values(), ids=KALDI_MATRICES)
def test_kaldi_matrices_are_read_whole_or_not_at_all(content):
    np.testing.assert_allclose(read_kaldi_matrix(BytesIO(content + b"next")), [[-1, 1], [1, -1]])
    with pytest.raises(UserError, match="no complete Kaldi matrix"):
        read_kaldi_matrix(BytesIO(content[:-3]))


@pytest.mark.parametrize("matrix, message", [([1, 2], "shape"), ([[-np.inf]], "infinity")])
def test_unusable_features_are_explained(matrix, message):
    with pytest.raises(UserError, match=message):
        read_npy(to_npy(np.array(matrix)))


@pytest.mark.parametrize(
    "format, subtype", [("NIST", "PCM_16"), ("AIFF", "PCM_16"), ("MP3", "MPEG_LAYER_III")]
)
def test_other_formats_that_are_cut_short_are_refused_too(format, subtype):
    content = audio_file(tone(440, 2), subtype=subtype, format=format)
    assert len(read_samples(content, RATE)) == pytest.approx(2 * RATE, rel=0.01)
    with pytest.raises(UserError, match="cut short"):
        read_samples(content[: len(content) * 2 // 3], RATE)


def test_flac_of_unknown_length_is_explained():
    content = bytearray(audio_file(tone(440, 1), format="FLAC"))
    content[22:26] = bytes(4)
    with pytest.raises(UserError, match="does not say how long it is"):
        duration_of(bytes(content))


def mp3_without_length(samples, rate):
    """As ffmpeg writes to a pipe: a variable bit rate, and no Xing frame."""
    content = audio_file(samples, rate, "MPEG_LAYER_III", "MP3")
    return content[survey_mp3(content).start :]


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
@pytest.mark.parametrize("starts_loud", [True, False])
def test_an_mp3_without_its_length_is_read_to_its_end(rate, starts_loud):
    halves = [np.random.default_rng(0).uniform(-0.5, 0.5, rate), np.zeros(rate)]
    content = mp3_without_length(np.concatenate(halves if starts_loud else halves[::-1]), rate)
    tagged = b"ID3\3\0\0\0\0\1\0" + b"\xff\xfb\x90\0" * 32 + content + b"TAG" + bytes(125)
    for variant in (content, tagged):
        assert duration_of(variant) == pytest.approx(2.1, abs=0.1)
        assert len(read_samples(variant, RATE)) == pytest.approx(duration_of(variant) * RATE, abs=1)
    loud_second = 0.3 if starts_loud else 1.3
    assert read_samples(cut(content, loud_second, loud_second + 0.5, []), rate).std() > 0.1


def test_joined_mp3s_are_read_past_the_first():
    content = audio_file(tone(440, 1), subtype="MPEG_LAYER_III", format="MP3")
    assert duration_of(content) == 1 and duration_of(content * 3) == pytest.approx(3.4, abs=0.4)


@pytest.mark.parametrize("stated_bytes", [0, 1000])
def test_a_wav_that_was_never_closed_is_read_to_its_end(stated_bytes):
    content = audio_file(tone(440, 1))
    assert duration_of(content[:40] + stated_bytes.to_bytes(4, "little") + content[44:]) == 1
    assert duration_of(content + b"LIST" + (2000).to_bytes(4, "little") + b"x" * 2000) == 1


@pytest.mark.parametrize("format, subtype", [("FLAC", "PCM_16"), ("MP3", "MPEG_LAYER_III")])
def test_compressed_audio_that_is_cut_short_is_noticed_without_decoding_it(format, subtype):
    content = audio_file(tone(440, 2), subtype=subtype, format=format)
    with pytest.raises(UserError, match=r"cut short|damaged"):
        duration_of(content[: len(content) * 2 // 3])
