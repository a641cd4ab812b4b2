"""The sections that every speech family has."""

from seqmill.audio.augmentation_settings import Augmentations
from seqmill.audio.settings import FeatureSettings, SpecAugmentSettings
from seqmill.families.family import FamilySettings
from seqmill.text.normalization import Normalization
from seqmill.text.whisper_normalizers import ScoreNormalization


class SpeechSettings(FamilySettings):
    features: FeatureSettings = FeatureSettings()
    text: Normalization = Normalization()
    """Applies to transcripts, to the language model's text and to output."""
    augment: Augmentations = ()
    """Augmentation of the training waveforms: a list, or the path of DeepSpeech2's JSON file. With
    it, waveforms are stored and features are computed for each batch."""
    spec_augment: SpecAugmentSettings = SpecAugmentSettings()
    score: ScoreNormalization = ScoreNormalization()
    """Applies to references and output after `text`. Changing it retrains nothing."""
