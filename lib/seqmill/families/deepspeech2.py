"""`deepspeech2`: speech recognition by convolutions, recurrent layers and CTC."""

from typing import Any

from seqmill.data.views.features import Features
from seqmill.data.views.labels import Labels
from seqmill.errors import UserError
from seqmill.families.family import Family
from seqmill.families.speech import SpeechSettings
from seqmill.models.settings.deepspeech2 import ModelSettings
from seqmill.search.methods import CtcPrefix
from seqmill.search.settings import CtcDecodeSettings
from seqmill.settings import Positive
from seqmill.tasks.recognition import Recognition


class GreedyOrFusedSettings(CtcDecodeSettings):
    has_plain_beam = False

    beam: Positive = 64
    """The beam size. With 1, or if no language model helps on dev, the search is greedy."""


class DeepSpeech2Settings(SpeechSettings):
    model: ModelSettings = ModelSettings()
    decode: GreedyOrFusedSettings = GreedyOrFusedSettings()


class DeepSpeech2Family(Family):
    name, settings = "deepspeech2", DeepSpeech2Settings
    task, views, search = Recognition, (Features, Labels), CtcPrefix
    model = "seqmill.models.deepspeech2:DeepSpeech2"
    statistics = ("loss", "wer")
    may_change = ("augment", "spec_augment", "model.loss_per")
    # It is tuned on the encoded labels, and so needs neither the items nor `text`.
    left_out_of_tuning = ("parsed.dev", "text", "score")

    def check(self, settings: DeepSpeech2Settings) -> None:
        if settings.train.select_decode:
            raise UserError(
                "`train.select_decode` has no effect, as this family always decodes dev greedily "
                "during training"
            )
        super().check(settings)

    def ensemble_needs(self, settings: DeepSpeech2Settings) -> dict[str, Any]:
        # These decide how many output frames an utterance has.
        steps = [(layer.stride[1], layer.kernel[1] % 2) for layer in settings.model.convolutions]
        return {
            "the strides in time of `model.convolutions`, and whether each kernel is odd": [
                step for step in steps if step != (1, 1)
            ]
        }
