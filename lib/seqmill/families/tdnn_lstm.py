"""`tdnn-lstm`: speech recognition by TDNN and LSTM layers and LF-MMI, as in Kaldi."""

from typing import Annotated, Any

from pydantic import NonNegativeFloat, NonNegativeInt

from seqmill.data.graphs.settings import UnitSettings
from seqmill.data.text.settings import LanguageModelSettings
from seqmill.data.views.features import Features
from seqmill.data.views.numerators import NumeratorGraph
from seqmill.data.views.speaker import SpeakerVector
from seqmill.errors import UserError
from seqmill.families.family import Family
from seqmill.families.speech import NETWORK_INPUT, FeatureSections
from seqmill.models.settings.tdnn_lstm import ModelSettings, ObjectiveSettings
from seqmill.search.methods import Viterbi
from seqmill.search.settings import GraphDecodeSettings, GraphTuningSettings
from seqmill.settings import PREPARED, Affects
from seqmill.tasks.recognition import Recognition
from seqmill.training.settings import TrainSettings


class TdnnLstmTrainSettings(TrainSettings):
    rate_scale: dict[str, NonNegativeFloat] = {"output*": 5}
    """Factors on the learning rate, by parameter pattern. The output layers get a higher rate
    because they start at zero."""


class TdnnLstmSettings(FeatureSections):
    speaker_vector_size: Annotated[NonNegativeInt, NETWORK_INPUT] = 0
    """The size of the corpus's `speaker_vectors`, which the first layer then reads."""
    units: Annotated[UnitSettings, PREPARED] = UnitSettings()
    objective: Annotated[ObjectiveSettings, Affects("prepare", "train", "package")] = (
        ObjectiveSettings()
    )
    model: ModelSettings = ModelSettings()
    train: TdnnLstmTrainSettings = TdnnLstmTrainSettings()
    language_model: Annotated[LanguageModelSettings, PREPARED] = LanguageModelSettings()
    tuning: Annotated[GraphTuningSettings, PREPARED] = GraphTuningSettings()
    decode: GraphDecodeSettings = GraphDecodeSettings()


class TdnnLstmFamily(Family):
    name, settings = "tdnn-lstm", TdnnLstmSettings
    task, views, search = Recognition, (Features, NumeratorGraph, SpeakerVector), Viterbi
    model = "seqmill.models.tdnn_lstm:TdnnLstm"
    statistics = ("loss", "mmi_loss", "saturation")
    may_change = (
        *("augment", "spec_augment"),
        *("objective.leak", "objective.output_l2", "objective.xent", "objective.xent_from"),
    )
    left_out_of_tuning = ("score",)

    def check(self, settings: TdnnLstmSettings) -> None:
        if settings.objective.kind == "ctc" and settings.train.select_by == "mmi_loss":
            raise UserError("`train.select_by`: CTC has no `mmi_loss`. Select by `loss`.")
        if settings.train.shrinkage.saturation is not None and "lstm" not in settings.model.layers:
            raise UserError("`train.shrinkage.saturation` is of LSTMs, and `model.layers` has none")
        super().check(settings)

    def ensemble_needs(self, settings: TdnnLstmSettings) -> dict[str, Any]:
        return {"`model.subsampling`": settings.model.subsampling}
