"""What planning knows of every family that recognises speech."""

from typing import Any

from seqmill.audio.augmentation_settings import Augmentations, SoundsJob
from seqmill.audio.settings import FeatureSettings, SpecAugmentSettings
from seqmill.corpora.speech.utterance import Utterance
from seqmill.errors import UserError
from seqmill.families.family import Family, FamilySettings, Preparation
from seqmill.text.normalization import Normalization
from seqmill.text.settings import LanguageModelJob, LanguageModelSettings


class SpeechSettings(FamilySettings):
    features: FeatureSettings = FeatureSettings()
    text: Normalization = Normalization()
    """Applies to transcripts, to the language model's text and to output."""
    augment: Augmentations = ()
    """Changes to training waveforms: a list, or the path of DeepSpeech2's JSON file. With any,
    waveforms are stored and features are computed on the fly."""
    spec_augment: SpecAugmentSettings = SpecAugmentSettings()
    score: Normalization = Normalization()
    """Applies to references and output after `text`. Changing it retrains nothing."""


class SpeechFamily(Family):
    item = Utterance
    scorer = "seqmill.scoring.recognition:score_utterances"

    def check(self, settings: Any) -> None:
        if settings.train.order == "stream":
            raise UserError("`train.order: stream` is for running text, not for utterances")


def audio_preparations(settings: SpeechSettings) -> dict[str, Preparation]:
    jobs = {
        "statistics": Preparation(
            "feature-statistics", "seqmill.audio.front_end:measure_features", settings.features
        )
    }
    if settings.augment:
        jobs["sounds"] = Preparation(
            "sounds",
            "seqmill.audio.augmentation:gather_sounds",
            SoundsJob.of(settings.augment),
            reads=(),
            serves=("encode", "train"),
        )
    return jobs


def language_model_preparation(
    text: Normalization, language_model: LanguageModelSettings, serves: tuple[str, ...]
) -> Preparation:
    return Preparation(
        "language-model",
        "seqmill.text.language_model:build_language_model",
        LanguageModelJob(text=text, language_model=language_model),
        serves=serves,
    )
