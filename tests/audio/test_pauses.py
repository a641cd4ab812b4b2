"""Cutting long recordings."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqmill.data.audio.pauses import Cutting, levels_of
from tests.sounds import RATE, tone


def recording(*seconds, noise=0.003):
    """Pauses and sounds in turn."""
    parts = [tone(700, length) * (index % 2) for index, length in enumerate(seconds)]
    samples = np.concatenate(parts)
    return samples + np.random.default_rng(1).normal(0, noise, len(samples))


def pieces(samples, **cutting):
    return np.array(Cutting(**cutting).pieces(levels_of(samples, RATE)))


@pytest.mark.parametrize(
    ("gain", "noise", "offset"), [(1, 0.003, 0), (0.02, 0.003, 0), (1, 0, 0), (1, 0.03, 0.2)]
)
def test_long_pauses_are_cut_and_short_ones_kept_at_any_level(gain, noise, offset):
    samples = gain * recording(2, 3, 0.2, 1, 4, 2, 1, noise=noise) + offset
    assert pieces(samples) == pytest.approx(np.array([[1.7, 6.5], [9.9, 12.5]]), abs=0.05)
    assert len(pieces(samples, pause_s=0.1)) == 3
    assert len(pieces(samples, join=True)) == 1


def test_a_quiet_speaker_after_a_loud_one_is_kept():
    samples = np.append(recording(1, 20, 1, noise=0), 0.03 * recording(0, 2, 1, 2, 1, noise=0))
    assert len(pieces(samples)) == 3


def test_the_pauses_of_a_speaker_with_a_noisier_microphone_are_found():
    quiet, noisy = recording(1, 2, 1, 2, 1, noise=0.001), recording(0.5, 1, 1, 1, 0.5, noise=0.02)
    found = pieces(np.concatenate([quiet, noisy, quiet]))
    assert found[2:4] == pytest.approx(np.array([[7.2, 8.8], [9.2, 10.8]]), abs=0.05)
    assert len(found) == 6


def test_speech_without_a_long_pause_is_cut_at_a_short_one():
    assert pieces(recording(0, 22, 0.15, 22))[0, 1] == pytest.approx(22.07, abs=0.05)


def test_silence_has_no_pieces():
    assert not len(pieces(np.zeros(40 * RATE)))


@given(st.lists(st.floats(0.1, 8), min_size=2, max_size=8), st.booleans())
def test_pieces_are_short_in_order_and_hold_all_sound(seconds, join):
    found = pieces(recording(*seconds), longest_s=5, join=join)
    assert all(0 < end - start <= 5.001 for start, end in found)
    assert all(before[1] <= after[0] for before, after in pairwise(found))
    for start, end in list(pairwise(np.cumsum([0, *seconds])))[1::2]:
        held = np.clip(found, start, end) @ [-1, 1]
        assert held.sum() == pytest.approx(end - start, abs=0.011)
