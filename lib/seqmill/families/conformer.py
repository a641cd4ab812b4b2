"""`conformer`: a Conformer with CTC, attention, transducer and LF-MMI heads."""

from typing import Annotated, Any

from pydantic import NonNegativeInt

from seqmill.data.audio.settings import SpecAugmentSettings
from seqmill.data.graphs.settings import UnitSettings
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.settings import BpeSettings, LanguageModelSettings, OptionalLanguageModel
from seqmill.data.views.features import Features
from seqmill.data.views.labels import Labels, TranslationLabels
from seqmill.data.views.numerators import OptionalNumeratorGraph
from seqmill.errors import UserError
from seqmill.families.family import Family
from seqmill.families.speech import TEXT, FeatureSections
from seqmill.models.settings.conformer import ModelSettings, TranslatorSettings
from seqmill.models.settings.tdnn_lstm import ObjectiveSettings
from seqmill.scoring.settings import BleuSettings
from seqmill.search.methods import ChosenDecoder, ChosenTranslator
from seqmill.search.settings import (
    DecoderChoiceSettings,
    DecoderTuningSettings,
    TranslatorChoiceSettings,
)
from seqmill.settings import PREPARED, Affects
from seqmill.tasks.recognition import Recognition
from seqmill.tasks.speech_translation import SpeechTranslation


class ConformerSpecAugment(SpecAugmentSettings):
    frequency_masks: NonNegativeInt = 2
    """The number of frequency masks."""
    time_masks: NonNegativeInt = 2
    """The number of time masks."""


class ConformerSections(FeatureSections):
    spec_augment: ConformerSpecAugment = ConformerSpecAugment()
    bpe: Annotated[BpeSettings | None, PREPARED] = None
    """Use BPE subwords as units. By default, the units are characters."""
    tuning: Annotated[DecoderTuningSettings, PREPARED] = DecoderTuningSettings()


class ConformerSettings(ConformerSections):
    units: Annotated[UnitSettings, PREPARED] = UnitSettings()
    """Those of the head `lf-mmi`."""
    objective: Annotated[ObjectiveSettings, Affects("prepare", "train", "package")] = (
        ObjectiveSettings()
    )
    """That of the head `lf-mmi`."""
    model: ModelSettings = ModelSettings()
    language_model: Annotated[OptionalLanguageModel, PREPARED] = LanguageModelSettings()
    """With `false`, there is none."""
    decode: DecoderChoiceSettings = DecoderChoiceSettings()


class ConformerTranslationSettings(ConformerSections):
    text: Annotated[Normalization, TEXT] = Normalization()
    """Applies to the translations that are learned, and to both sides in scoring."""
    model: TranslatorSettings = TranslatorSettings()
    language_model: Annotated[OptionalLanguageModel, PREPARED] = None
    """A model of the target language's words for the search. With `{}`, it has the defaults."""
    decode: TranslatorChoiceSettings = TranslatorChoiceSettings()
    score: BleuSettings = BleuSettings()  # type: ignore[assignment]


class ConformerOfAnyTask(Family):
    model = "seqmill.models.conformer:ConformerModel"
    statistics = ("loss", "ctc_loss", "ctc_wer", "attention_loss", "transducer_loss", "lf_mmi_loss")
    may_change = ("augment", "spec_augment")

    def check_training(self, settings: ConformerSettings) -> None:
        super().check_training(settings)
        name = settings.train.select_by
        head = name.rpartition("_")[0].replace("_", "-")
        if name in self.statistics[1:] and head not in settings.model.decoders:
            raise UserError(f"`train.select_by: {name}` needs `{head}` among `model.decoders`")

    def ensemble_needs(self, settings: ConformerSettings) -> dict[str, Any]:
        return {"the heads of `model.decoders`": sorted(settings.model.decoders)}


class ConformerTranslationFamily(ConformerOfAnyTask):
    name, settings = "conformer-translation", ConformerTranslationSettings
    task, views, search = SpeechTranslation, (Features, TranslationLabels), ChosenTranslator


class ConformerFamily(ConformerOfAnyTask):
    name, settings = "conformer", ConformerSettings
    task, views, search = Recognition, (Features, Labels, OptionalNumeratorGraph), ChosenDecoder
    subfamilies = (ConformerTranslationFamily,)
