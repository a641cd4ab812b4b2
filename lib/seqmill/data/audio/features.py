"""From a waveform to its frames of features."""

from functools import cache

import kaldi_native_fbank as kaldi
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seqmill.data.audio.settings import FeatureSettings
from seqmill.errors import UserError

SILENT_POWER = 1e-30
KALDI_FULL_SCALE = 32768

# The defaults of python_speech_features, by which DeepSpeech2 computes its MFCCs.
PRE_EMPHASIS = 0.97
LEAST_FFT_SIZE = 512
MFCC_FILTERS = 26
MFCC_COEFFICIENTS = 13
LIFTER = 22


def compute_features(samples: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    """[frames, features] in float32. A clip shorter than one window is filled with silence."""
    if settings.level_db is not None:
        samples = samples * gain_to(settings.level_db, samples)
    samples = np.pad(samples, (0, max(0, settings.window_samples - len(samples))))
    compute = {"linear": _linear, "mfcc": _mfcc}.get(settings.kind, _by_kaldi)
    return compute(samples, settings).astype(np.float32, copy=False)


def count_frames(num_samples: int, settings: FeatureSettings) -> int:
    hops, rest = divmod(max(0, num_samples - settings.window_samples), settings.hop_samples)
    return 1 + hops + (settings.kind == "mfcc" and rest > 0)  # `mfcc` fills up a last frame.


def mean_power(samples: np.ndarray) -> float:
    return float(np.square(samples).sum(dtype=np.float64)) / max(1, len(samples))


def gain_to(level_db: float, samples: np.ndarray) -> float:
    """The factor that brings the samples to this mean power. Silence stays as it is."""
    power = mean_power(samples)
    return (10 ** (level_db / 10) / power) ** 0.5 if power > SILENT_POWER else 1.0


def _frames(samples: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    return sliding_window_view(samples, settings.window_samples)[:: settings.hop_samples]


def _power(frames: np.ndarray, fft_size: int) -> np.ndarray:
    spectrum = np.fft.rfft(frames, fft_size)
    return spectrum.real**2 + spectrum.imag**2


def _linear(samples: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    """The logarithm of the one-sided power spectral density."""
    size, rate = settings.window_samples, settings.sample_rate
    window = np.hanning(size)
    density = _power(_frames(samples, settings) * window, size) / (rate * (window @ window))
    density[:, 1:-1] *= 2
    return np.log(density[:, : int(settings.highest_freq * size / rate) + 1] + 1e-14)


def _mfcc(samples: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    emphasised = np.zeros(len(samples) + settings.hop_samples - 1)
    emphasised[: len(samples)] = samples
    emphasised[1 : len(samples)] -= PRE_EMPHASIS * samples[:-1]
    fft_size = max(LEAST_FFT_SIZE, 1 << (settings.window_samples - 1).bit_length())
    power = _power(_frames(emphasised, settings), fft_size) / fft_size

    floor = np.finfo(float).eps
    filters = _mel_filters(fft_size, settings.sample_rate, settings.highest_freq)
    cepstra = np.log(np.maximum(power @ filters.T, floor)) @ _liftered_cosines().T
    cepstra[:, 0] = np.log(np.maximum(power.sum(axis=1), floor))
    slopes = _slopes(cepstra)
    return np.hstack([cepstra, slopes, _slopes(slopes)])


@cache
def _mel_filters(fft_size: int, sample_rate: int, highest_freq: float) -> np.ndarray:
    """[filters, bins]: triangles whose corners are evenly spaced in mels, and lie on bins."""
    hertz = 700 * np.expm1(np.linspace(0, np.log1p(highest_freq / 700), MFCC_FILTERS + 2))
    corners = sliding_window_view(np.floor((fft_size + 1) * hertz / sample_rate), 3)
    return np.stack([np.interp(range(fft_size // 2 + 1), three, (0, 1, 0)) for three in corners])


@cache
def _liftered_cosines() -> np.ndarray:
    """[coefficients, filters]: the orthonormal DCT-II, but for row 0, which is never used."""
    order = np.arange(MFCC_COEFFICIENTS)[:, None]
    cosines = np.cos(np.pi * order * (np.arange(MFCC_FILTERS) + 0.5) / MFCC_FILTERS)
    return (1 + LIFTER / 2 * np.sin(np.pi * order / LIFTER)) * np.sqrt(2 / MFCC_FILTERS) * cosines


def _slopes(frames: np.ndarray) -> np.ndarray:
    """Each feature's least-squares slope over five frames."""
    padded = np.pad(frames, ((2, 2), (0, 0)), mode="edge")
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


def _by_kaldi(samples: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    if settings.kind == "log-mel":
        options, extractor_type = kaldi.FbankOptions(), kaldi.OnlineFbank
    else:
        options, extractor_type = kaldi.MfccOptions(), kaldi.OnlineMfcc
        options.num_ceps, options.use_energy = settings.mel_bins, False
    options.frame_opts.samp_freq = settings.sample_rate
    options.frame_opts.frame_length_ms = settings.window_ms
    options.frame_opts.frame_shift_ms = settings.hop_ms
    options.frame_opts.dither = 0  # Its noise takes no seed.
    options.mel_opts.num_bins = settings.mel_bins
    options.mel_opts.high_freq = settings.highest_freq
    try:
        extractor = extractor_type(options)
    except ValueError:
        raise UserError(
            f"`features.mel_bins` is {settings.mel_bins}, and so many filters would leave one "
            "without a frequency. Lower it, or raise `features.window_ms`."
        ) from None
    extractor.accept_waveform(settings.sample_rate, (samples * KALDI_FULL_SCALE).tolist())
    extractor.input_finished()
    return np.array([extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)])
