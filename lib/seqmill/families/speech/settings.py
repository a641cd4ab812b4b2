"""The sections that every speech family has."""

from seqmill.data.audio.augmentation_settings import Augmentations
from seqmill.data.audio.settings import FeatureSettings, SpecAugmentSettings
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.families.family import FamilySettings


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
