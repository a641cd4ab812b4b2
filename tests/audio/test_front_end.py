import numpy as np
import pytest

from seqmill.data.audio.front_end import FrontEnd, measure_features
from seqmill.data.audio.settings import FeatureSettings
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.errors import UserError
from seqmill.files.matrices import to_npy
from tests.sounds import audio_file, sentences, spoken

TRAIN = [Utterance(text, content=audio_file(spoken(text))) for text in sentences(5, seed=1)]


@pytest.fixture
def front_end(tmp_path):
    def measured(**keys):
        settings = FeatureSettings(**keys)
        measure_features(settings, {"parsed.train": TRAIN}, tmp_path)
        return FrontEnd(settings, tmp_path)

    return measured


def is_standard(frames):
    return np.allclose(frames.mean(0), 0, atol=1e-4) and np.allclose(frames.std(0), 1, atol=1e-4)


def test_features_are_standardised_by_the_training_set_or_by_the_utterance(front_end):
    by_training = list(map(front_end().features, TRAIN))
    assert is_standard(np.vstack(by_training)) and not is_standard(by_training[0])
    assert is_standard(front_end(normalize="utterance").features(TRAIN[0]))


def test_silence_standardised_by_itself_is_zero(front_end):
    silence = Utterance("silence", content=audio_file(np.zeros(4000)))
    assert not front_end(normalize="utterance").features(silence).any()


def test_features_on_the_fly_equal_cached_ones(front_end):
    front = front_end()
    cached, raw = (front.encode(TRAIN[0], keep_waveform=keep) for keep in (False, True))
    np.testing.assert_array_equal(front.features_of(raw), cached["features"])
    assert raw["features"].shape == (len(cached["features"]), 0)


def test_foreign_features_must_fit(front_end):
    foreign = Utterance("u7", content=to_npy(np.ones((5, 13))))
    with pytest.raises(UserError, match=r"`u7`: it has 13 features a frame.* has 40"):
        front_end().features(foreign)
    with pytest.raises(UserError, match="`u7`: it has features and no waveform"):
        front_end().encode(foreign, keep_waveform=True)


def test_a_model_of_foreign_features_takes_no_waveform_of_the_same_width(tmp_path):
    foreign = Utterance("u", content=to_npy(np.ones((5, 40))))
    measure_features(FeatureSettings(), {"parsed.train": [foreign]}, tmp_path)
    with pytest.raises(UserError, match="it is a waveform, but the training data has features"):
        FrontEnd(FeatureSettings(), tmp_path).features(TRAIN[0])
