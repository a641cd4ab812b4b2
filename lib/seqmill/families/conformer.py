"""`conformer`: a Conformer with CTC, attention, transducer and LF-MMI heads."""

from typing import Annotated, Any

from pydantic import NonNegativeInt

from seqmill.data.audio.settings import SpecAugmentSettings
from seqmill.data.graphs.settings import UnitSettings
from seqmill.data.text.settings import BpeSettings, LanguageModelSettings, OptionalLanguageModel
from seqmill.data.views.features import Features
from seqmill.data.views.labels import Labels
from seqmill.data.views.numerators import OptionalNumeratorGraph
from seqmill.errors import UserError
from seqmill.families.family import Family
from seqmill.families.speech import FeatureSections
from seqmill.models.settings.conformer import ModelSettings
from seqmill.models.settings.tdnn_lstm import ObjectiveSettings
from seqmill.search.methods import ChosenDecoder
from seqmill.search.settings import DecoderChoiceSettings, DecoderTuningSettings
from seqmill.settings import PREPARED, Affects
from seqmill.tasks.recognition import Recognition


class ConformerSpecAugment(SpecAugmentSettings):
    frequency_masks: NonNegativeInt = 2
    """The number of frequency masks."""
    time_masks: NonNegativeInt = 2
    """The number of time masks."""


class ConformerSettings(FeatureSections):
    spec_augment: ConformerSpecAugment = ConformerSpecAugment()
    bpe: Annotated[BpeSettings | None, PREPARED] = None
    """Use BPE subwords as units. By default, the units are characters."""
    units: Annotated[UnitSettings, PREPARED] = UnitSettings()
    """Those of the head `lf-mmi`."""
    objective: Annotated[ObjectiveSettings, Affects("prepare", "train", "package")] = (
        ObjectiveSettings()
    )
    """That of the head `lf-mmi`."""
    model: ModelSettings = ModelSettings()
    language_model: Annotated[OptionalLanguageModel, PREPARED] = LanguageModelSettings()
    """With `false`, there is none."""
    tuning: Annotated[DecoderTuningSettings, PREPARED] = DecoderTuningSettings()
    decode: DecoderChoiceSettings = DecoderChoiceSettings()


class ConformerFamily(Family):
    name, settings = "conformer", ConformerSettings
    task, views, search = Recognition, (Features, Labels, OptionalNumeratorGraph), ChosenDecoder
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
