import json

import numpy as np
import pytest

from seqmill.data.audio.augmentation import Augmenter, gather_sounds
from seqmill.data.audio.augmentation_settings import Augmentations, SoundsJob
from seqmill.data.audio.features import mean_power
from seqmill.data.audio.settings import SpecAugmentSettings
from seqmill.data.audio.spec_augment import spec_augment
from seqmill.errors import UserError
from seqmill.families import FAMILIES
from seqmill.settings import Settings, checked
from tests.sounds import RATE, tone, write_manifest

SPEECH = tone(440, 0.5).astype(np.float32)
SHIFT = {"type": "shift", "params": {"min_shift_ms": -5, "max_shift_ms": 5}, "prob": 1.0}


class Section(Settings):
    augment: Augmentations


@pytest.fixture
def augment(tmp_path):
    def apply(type, params, samples=SPEECH, prob=1, seed=0):
        listed = checked(Section, {"augment": [{"type": type, "params": params, "prob": prob}]})
        gather_sounds(SoundsJob.of(listed.augment), {}, tmp_path / str(seed))
        augmenter = Augmenter(listed.augment, tmp_path / str(seed), RATE)
        return augmenter(samples, np.random.default_rng(seed))

    return apply


def manifest_of(folder, samples):
    return str(folder / write_manifest(folder, "sounds", [None], [samples])["manifest"])


def decibels(samples):
    return 10 * np.log10(mean_power(samples))


@pytest.mark.parametrize("name", ["deepspeech2", "tdnn-lstm"])
def test_no_training_starts_whose_features_would_undo_the_volume(name):
    def check(**features):
        volume = {"type": "volume", "params": {"min_gain_dBFS": -6, "max_gain_dBFS": 6}}
        settings = checked(family.settings, {"augment": [volume], "features": features})
        family.check(settings)
        for part in family.parts:
            part.check_training_items([], settings, {})

    family = FAMILIES[name]()
    check(level_db=None)
    with pytest.raises(UserError, match=r"`features\.level_db` undoes any gain"):
        check()
    with pytest.raises(UserError, match=r"`features\.normalize: utterance` undoes any gain"):
        check(level_db=None, normalize="utterance")


def test_volume(augment):
    gain = {"min_gain_dBFS": -20, "max_gain_dBFS": -20}
    np.testing.assert_allclose(augment("volume", gain), SPEECH / 10, rtol=1e-6)
    assert augment("volume", gain, prob=0) is SPEECH


@pytest.mark.parametrize(
    "ms, expected", [(0.25, [3, 4, 0, 0]), (-0.125, [0, 1, 2, 3]), (0, [1, 2, 3, 4]), (9, [0] * 4)]
)
def test_a_positive_shift_moves_the_sound_earlier(augment, ms, expected):
    found = augment("shift", {"min_shift_ms": ms, "max_shift_ms": ms}, np.arange(1.0, 5))
    assert found.tolist() == expected


def test_speed_changes_length_and_pitch(augment):
    found = augment("speed", {"min_speed_rate": 1.1, "max_speed_rate": 1.1})
    assert len(found) == 3636
    assert abs(np.fft.rfft(found, RATE)).argmax() == 484


def test_resampling_loses_the_high_frequencies(augment):
    found = augment("resample", {"new_sample_rate": 4000}, SPEECH + tone(3000, 0.5))
    np.testing.assert_allclose(found[200:-200], SPEECH[200:-200], atol=1e-3)


@pytest.mark.parametrize("seconds", [0.1, 2])
def test_noise_is_added_at_its_ratio_and_by_the_seed(augment, tmp_path, seconds):
    noise = np.random.default_rng(0).normal(0, 0.1, int(seconds * RATE))
    params = {
        "min_snr_dB": 12,
        "max_snr_dB": 12,
        "noise_manifest_path": manifest_of(tmp_path, noise),
    }
    found = augment("noise", params)
    assert decibels(SPEECH) - decibels(found - SPEECH) == pytest.approx(12, abs=1e-3)
    assert np.array_equal(found, augment("noise", params))
    assert np.array_equal(found, augment("noise", params, seed=1)) == (seconds < 0.5)


def test_an_impulse_response_is_convolved_in_full(augment, tmp_path):
    response = np.array([0.5, 0, -0.25])
    found = augment("impulse", {"impulse_manifest_path": manifest_of(tmp_path, response)})
    np.testing.assert_allclose(found, np.convolve(SPEECH, response), atol=1e-6)


def test_the_running_level_holds_during_the_delay(augment):
    params = {"target_db": 0, "prior_db": 0, "prior_samples": 2, "startup_delay": 1 / RATE}
    found = augment("bayesian_normal", params, np.array([1.0, 3, 2]))
    np.testing.assert_allclose(found, [1, 3, 2] / np.sqrt([12 / 4, 12 / 4, 16 / 5]), rtol=1e-6)


def test_the_originals_file_equals_the_list(tmp_path):
    path = tmp_path / "augmentation.config"
    path.write_text(json.dumps([SHIFT], indent=4), encoding="utf-8-sig")
    assert Section(augment=str(path)) == Section(augment=[SHIFT])
    path.write_text("{}", encoding="utf-8")
    assert Section(augment=str(path)).augment == ()
    path.write_text("[\n{,}]", encoding="utf-8")
    with pytest.raises(UserError, match=r"augmentation\.config, line 2"):
        checked(Section, {"augment": str(path)})


@pytest.mark.parametrize(
    "change, message",
    [
        ({"type": "echo"}, r"augment\.0\.type: found `echo`"),
        ({"params": {"min_shift": 1}}, r"params\.min_shift: unknown key. Did you mean"),
        ({"params": {"min_shift_ms": 1, "max_shift_ms": 0}}, "`min_shift_ms` is above"),
        ({"type": "speed", "params": {"min_speed_rate": 0.5, "max_speed_rate": 1}}, "0.9"),
    ],
)
def test_wrong_augmentations_are_named(change, message):
    with pytest.raises(UserError, match=message):
        checked(Section, {"augment": [SHIFT | change]})


def test_spec_augment_hides_whole_bands_and_runs_of_a_copy():
    ones = np.ones((50, 20), np.float32)
    settings = SpecAugmentSettings(frequency_masks=1, frequency_width=3, time_masks=1)
    hidden = set()
    for seed in range(200):
        found = spec_augment(ones, settings, np.random.default_rng(seed))
        frames, bands = found.any(axis=1), found.any(axis=0)
        np.testing.assert_array_equal(found, np.outer(frames, bands))
        hidden.add((50 - frames.sum(), 20 - bands.sum()))
    assert hidden == {(frames, bands) for frames in range(6) for bands in range(4)}


def test_spec_augment_stretches_and_warps_smoothly():
    ramp = np.add.outer(np.arange(100.0), np.arange(10.0))
    settings = SpecAugmentSettings(time_stretch=0.2, frequency_warp=0.1)
    found = spec_augment(ramp, settings, np.random.default_rng(0))
    assert 80 <= len(found) <= 120 and len(found) != 100
    np.testing.assert_allclose(found[:, 0], np.linspace(0, 99, len(found)))
    np.testing.assert_allclose(found[0, :8], np.arange(8) * found[0, 1])
    assert 0 < abs(found[0, 1] - 1) <= 0.1
