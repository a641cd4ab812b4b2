"""The sections that recognisers share, and the family that takes any speech encoder."""

from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar

from seqmill.data.audio.augmentation_settings import Augmentations
from seqmill.data.audio.settings import FeatureSettings, SpecAugmentSettings
from seqmill.data.part import Assets, reference_to
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.settings import BpeSettings, LanguageModelSettings, OptionalLanguageModel
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.data.views.features import Features
from seqmill.data.views.labels import Labels
from seqmill.families.family import Family, FamilySettings
from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.own_code import import_own
from seqmill.search.methods import CtcPrefix
from seqmill.search.settings import CtcDecodeSettings, CtcTuningSettings
from seqmill.settings import PREPARED, Affects
from seqmill.tasks.recognition import Recognition

TEXT = Affects("prepare", "encode", "package", "score")
AUGMENTS = Affects("prepare", "train")
NETWORK_INPUT = Affects("prepare", "encode", "train", "package")


class FeatureSections(FamilySettings):
    """Those of the view `Features` and of the task `Recognition`."""

    features: Annotated[FeatureSettings, NETWORK_INPUT] = FeatureSettings()
    text: Annotated[Normalization, TEXT] = Normalization()
    """Applies to transcripts, to the language model's text and to output."""
    augment: Annotated[Augmentations, AUGMENTS] = ()
    """Augmentation of the training waveforms: a list, or the path of DeepSpeech2's JSON file. With
    it, waveforms are stored and features are computed for each batch."""
    spec_augment: Annotated[SpecAugmentSettings, Affects("train")] = SpecAugmentSettings()
    score: ScoreNormalization = ScoreNormalization()
    """Applies to references and output after `text`. Changing it retrains nothing."""


class SpeechSettings(FeatureSections):
    """The sections of a `SpeechFamily`. Give a subclass your own `model` section."""

    bpe: Annotated[BpeSettings | None, PREPARED] = None
    """Use BPE subwords as units. By default, the units are characters."""
    model: ExtensibleModelSettings = ExtensibleModelSettings()
    language_model: Annotated[OptionalLanguageModel, PREPARED] = LanguageModelSettings()
    """With `false`, there is none."""
    tuning: Annotated[CtcTuningSettings, PREPARED] = CtcTuningSettings()
    decode: CtcDecodeSettings = CtcDecodeSettings()


class SpeechFamily(Family):
    """A recogniser that lacks only its encoder: features, augmentation, characters or subwords, the
    CTC head, search with a language model, ensembles and WER."""

    settings: ClassVar[type[FamilySettings]] = SpeechSettings
    task, views, search = Recognition, (Features, Labels), CtcPrefix
    model = "seqmill.models.speech:EncoderWithHeads"
    speech_encoder: ClassVar[type | str]
    """Your `SpeechEncoder`, or its name as `module:Class`."""
    statistics = ("loss", "wer")
    may_change = ("augment", "spec_augment")
    required = ("speech_encoder",)

    def build_model(self, settings: Any, assets: Assets) -> Any:
        encoder = import_own(reference_to(self.speech_encoder))
        return resolve_name(self.model)(settings, assets, encoder)

    def modules_of(self, *parts: str) -> list[str]:
        encoder = [reference_to(self.speech_encoder).partition(":")[0]] if "model" in parts else []
        return super().modules_of(*parts) + encoder
