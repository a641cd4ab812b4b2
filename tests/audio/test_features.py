import math

import numpy as np
import pytest
import torch

from seqmill.data.audio.features import compute_features, count_frames
from seqmill.data.audio.settings import FeatureSettings
from seqmill.errors import UserError
from seqmill.settings import checked

KINDS = ["log-mel", "kaldi-mfcc", "linear", "mfcc"]
NOISE = np.random.default_rng(0).normal(0, 0.1, 2000).astype(np.float32)


def features(samples, **settings):
    return compute_features(samples, FeatureSettings(**settings))


def mel(hertz):
    return 2595 * math.log10(1 + hertz / 700)


def cosine_transform(values, order):
    size = len(values)
    total = sum(v * math.cos(math.pi * order * (n + 0.5) / size) for n, v in enumerate(values))
    return total * math.sqrt((2 if order else 1) / size) * (1 + 11 * math.sin(math.pi * order / 22))


def slopes(rows):
    def at(t):
        return np.array(rows[min(max(t, 0), len(rows) - 1)])

    return [sum(n * (at(t + n) - at(t - n)) for n in (1, 2)) / 10 for t in range(len(rows))]


def test_the_linear_spectrogram_agrees_with_torch():
    window = torch.hann_window(320, periodic=False, dtype=torch.float64)
    spectrum = torch.stft(
        torch.tensor(NOISE).double(), 320, 160, window=window, center=False, return_complex=True
    )
    density = spectrum.abs().square().T / (16000 * window.square().sum())
    density[:, 1:160] *= 2
    found = features(NOISE, kind="linear", window_ms=20, level_db=None)
    assert found.shape == ((2000 - 320) // 160 + 1, 161)
    np.testing.assert_allclose(found, (density + 1e-14).log(), atol=1e-4)
    assert features(NOISE, kind="linear", window_ms=20, max_freq=4000).shape[1] == 81


def test_mfccs_agree_with_the_formulas_of_python_speech_features():
    signal = [NOISE[0], *(NOISE[1:] - 0.97 * NOISE[:-1].astype(float))]
    corners = [int(513 * 700 * (10 ** (mel(8000) * k / 27 / 2595) - 1) / 16000) for k in range(28)]
    cepstra = []
    for start in range(0, len(signal) - 160, 160):
        power = abs(np.fft.fft(signal[start : start + 320], 512)[:257]) ** 2 / 512
        energies = [
            sum(power[k] * (k - low) / (peak - low) for k in range(low, peak))
            + sum(power[k] * (high - k) / (high - peak) for k in range(peak, high))
            for low, peak, high in zip(corners, corners[1:], corners[2:], strict=False)
        ]
        rest = [cosine_transform(np.log(energies), order) for order in range(1, 13)]
        cepstra.append([math.log(power.sum()), *rest])
    expected = np.hstack([cepstra, slopes(cepstra), slopes(slopes(cepstra))])
    found = features(NOISE, kind="mfcc", window_ms=20, level_db=None)
    assert found.shape == (12, 39)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_kaldis_features_agree_with_its_formulas():
    corners = np.linspace(mel(20), mel(8000), 42)
    bins = [mel(k * 16000 / 512) for k in range(257)]
    filters = np.array([np.interp(bins, corners[k : k + 3], [0, 1, 0]) for k in range(40)])
    expected = []
    for start in range(0, len(NOISE) - 399, 160):
        frame = 32768.0 * NOISE[start : start + 400]
        frame -= frame.mean()
        frame = (frame - 0.97 * np.append(frame[0], frame[:-1])) * np.hanning(400) ** 0.85
        expected.append(np.log(filters @ abs(np.fft.rfft(frame, 512)) ** 2))
    np.testing.assert_allclose(features(NOISE, level_db=None), expected, atol=1e-3)
    cepstra = [[cosine_transform(frame, order) for order in range(40)] for frame in expected]
    np.testing.assert_allclose(
        features(NOISE, kind="kaldi-mfcc", level_db=None), cepstra, atol=0.01
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_level_of_a_recording_does_not_matter(kind):
    np.testing.assert_allclose(
        features(NOISE / 64, kind=kind), features(NOISE, kind=kind), atol=1e-3
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [0, 1, 399, 400, 401, 560, 561, 1999])
def test_silence_and_short_clips_give_finite_frames_as_counted(kind, length):
    for samples in (np.zeros(length, np.float32), NOISE[:length]):
        found = features(samples, kind=kind)
        assert np.isfinite(found).all()
        assert len(found) == count_frames(length, FeatureSettings(kind=kind)) > 0


@pytest.mark.parametrize("key, value", [("hop_ms", 30), ("max_freq", 8001)])
def test_impossible_settings_are_named(key, value):
    with pytest.raises(UserError, match=key):
        checked(FeatureSettings, {key: value})


def test_too_many_filters_are_named():
    with pytest.raises(UserError, match=r"`features\.mel_bins` is 300"):
        features(NOISE, mel_bins=300)
