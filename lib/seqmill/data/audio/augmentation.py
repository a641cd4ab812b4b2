"""Augmentation of waveforms."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.audio import augmentation_settings as kinds
from seqmill.data.audio.features import SILENT_POWER, mean_power
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ParsedSplit, write_split
from seqmill.files.audio import read_samples, resample


def gather_sounds(settings: kinds.SoundsJob, inputs: Mapping[str, Any], out: Path) -> None:
    """Store the noises and impulse responses, a folder for each manifest."""
    for number, manifest in enumerate(settings.manifests):
        write_split([manifest], out / str(number), filtered=True)


class Augmenter:
    """Applies augmentations in order, each by its chance. `sounds` is from `gather_sounds`."""

    def __init__(
        self, augmentations: Sequence[kinds.Augmentation], sounds: Path, sample_rate: int
    ) -> None:
        self._augmentations, self._rate = augmentations, sample_rate
        self._sounds = {
            manifest: list(ParsedSplit(sounds / str(number), Utterance))
            for number, manifest in enumerate(kinds.SoundsJob.of(augmentations).manifests)
        }

    def __call__(self, samples: np.ndarray, random: np.random.Generator) -> np.ndarray:
        for augmentation in self._augmentations:
            if len(samples) and random.random() < augmentation.prob:
                samples = self._apply(augmentation.params, samples, random).astype(np.float32)
        return samples

    def _apply(
        self, params: kinds.Parameters, samples: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        match params:
            case kinds.Volume():
                return samples * 10 ** (random.uniform(*params.bounds) / 20)
            case kinds.Shift():
                return _shifted(samples, int(random.uniform(*params.bounds) * self._rate / 1000))
            case kinds.Speed():
                return _stretched(samples, int(len(samples) / random.uniform(*params.bounds)))
            case kinds.Resample(new_sample_rate=rate):
                return resample(resample(samples, self._rate, rate), rate, self._rate)
            case kinds.Noise(noise_manifest_path=manifest):
                noise = _stretch_of(self._draw(manifest, random), len(samples), random)
                return _mixed(samples, noise, random.uniform(*params.bounds))
            case kinds.Impulse(impulse_manifest_path=manifest):
                return _convolved(samples, self._draw(manifest, random))
            case kinds.BayesianNormal():
                return _levelled(samples, params, self._rate)

    def _draw(self, manifest: kinds.Manifest, random: np.random.Generator) -> np.ndarray:
        sounds = self._sounds[manifest]
        sound = sounds[random.integers(len(sounds))]
        with sound.named_in_errors():
            return read_samples(sound.read(), self._rate)


def _shifted(samples: np.ndarray, earlier_by: int) -> np.ndarray:
    padded = np.pad(samples, abs(earlier_by))
    return padded[abs(earlier_by) + earlier_by :][: len(samples)]


def _stretched(samples: np.ndarray, length: int) -> np.ndarray:
    return np.interp(np.linspace(0, len(samples), length), np.arange(len(samples)), samples)


def _stretch_of(noise: np.ndarray, length: int, random: np.random.Generator) -> np.ndarray:
    """A random stretch. Noise that is too short is repeated."""
    start = random.integers(max(0, len(noise) - length) + 1)
    return np.resize(noise[start : start + length], length)


def _mixed(speech: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    wanted_power = mean_power(speech) / 10 ** (snr_db / 10)
    return speech + noise * (wanted_power / max(mean_power(noise), SILENT_POWER)) ** 0.5


def _convolved(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    length = len(samples) + len(response) - 1
    size = 1 << length.bit_length()
    return np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size), size)[:length]


def _levelled(samples: np.ndarray, params: kinds.BayesianNormal, sample_rate: int) -> np.ndarray:
    energy = np.cumsum(np.square(samples), dtype=np.float64)
    energy += params.prior_samples * 10 ** (params.prior_db / 10)
    power = energy / (np.arange(1, len(samples) + 1) + params.prior_samples)
    delay = min(int(params.startup_delay * sample_rate), len(samples) - 1)
    power[:delay] = power[delay]
    return samples * np.sqrt(10 ** (params.target_db / 10) / power)
