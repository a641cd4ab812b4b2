"""DeepSpeech2's registration."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.text.settings import BpeJob, UnitsJob
from seqmill.errors import UserError
from seqmill.families.family import Assets, Preparation
from seqmill.families.speech.family import (
    SpeechFamily,
    audio_preparations,
    language_model_preparation,
)
from seqmill.models.settings.deepspeech2 import DeepSpeech2Settings, TuningJob

if TYPE_CHECKING:
    from seqmill.data.dataset import Example
    from seqmill.models.model import Model
    from seqmill.search.search import Search


class DeepSpeech2Family(SpeechFamily):
    name = "deepspeech2"
    settings = DeepSpeech2Settings

    statistics = ("loss", "wer")
    may_change = (*SpeechFamily.may_change, "model.loss_per")
    sections: ClassVar[dict[str, tuple[str, ...]]] = {
        "encode": ("features", "text"),
        "train": ("features", "augment", "spec_augment", "model", "train"),
        "package": ("features", "text", "model"),
        "decode": ("decode",),
        "score": ("text", "score"),
    }

    def encode_items(
        self, items: Iterable[Utterance], settings: DeepSpeech2Settings, assets: Assets
    ) -> Iterator["Example"]:
        from seqmill.data.views.labels import encode_utterances

        return encode_utterances(items, settings, assets)

    def build_model(self, settings: DeepSpeech2Settings, assets: Assets) -> "Model":
        from seqmill.models.deepspeech2 import DeepSpeech2

        return DeepSpeech2(settings, assets)

    def build_search(self, model: Any, settings: DeepSpeech2Settings, assets: Assets) -> "Search":
        from seqmill.search.ctc.search import Recognizer

        return Recognizer(model, settings, assets)

    def preparations(self, settings: DeepSpeech2Settings) -> dict[str, Preparation]:
        bpe = BpeJob(**dict(settings.bpe)) if settings.bpe else None
        jobs = {
            "units": Preparation("units", _learn_units, UnitsJob(text=settings.text, bpe=bpe)),
            **audio_preparations(settings),
        }
        if settings.language_model:
            jobs["language-model"] = language_model_preparation(
                settings.text, settings.language_model, serves=("package",)
            )
            jobs["tuning"] = Preparation(
                "ctc-tuning",
                _tune_weights,
                TuningJob(
                    family=self.name,
                    model=settings.model,
                    features=settings.features,
                    tuning=settings.tuning,
                ),
                reads=("weights", "encoded.dev", "units", "statistics", "language-model"),
                serves=("package",),
            )
        return jobs

    def check(self, settings: DeepSpeech2Settings) -> None:
        language_model, decode = settings.language_model, settings.decode
        if language_model is None and (decode.alpha, decode.beta) != (None, None):
            raise UserError("`decode.alpha` and `decode.beta` need a `language_model`")
        if language_model is None and decode.nbest:
            raise UserError(
                "`decode.nbest` needs a `language_model`, as the search is greedy without one"
            )
        if settings.train.select_decode:
            raise UserError(
                "`train.select_decode` has no effect, as this family always decodes dev greedily "
                "during training"
            )
        if settings.bpe and language_model and language_model.unit == "characters":
            raise UserError("`language_model.unit: characters` does not go with `bpe`")
        super().check(settings)

    def assets_for_selection(self, settings: DeepSpeech2Settings) -> list[str]:
        # The language model is left out, so that changing it does not retrain the network.
        return ["units", "statistics"]

    def ensemble_needs(self, settings: DeepSpeech2Settings) -> dict[str, Any]:
        # These decide how many output frames an utterance has.
        steps = [(layer.stride[1], layer.kernel[1] % 2) for layer in settings.model.convolutions]
        return {
            "the strides in time of `model.convolutions`, and whether each kernel is odd": [
                step for step in steps if step != (1, 1)
            ]
        }

    def uses_tuning(self, settings: DeepSpeech2Settings) -> bool:
        return settings.decode.beam > 1 and None in (settings.decode.alpha, settings.decode.beta)

    def searches_on_cpu(self, settings: DeepSpeech2Settings) -> bool:
        return bool(settings.language_model) and settings.decode.beam > 1

    def dropout_sites(self, settings: DeepSpeech2Settings) -> list[str]:
        recurrent = (f"recurrent.{index}.dropout" for index in range(settings.model.layers))
        return [*recurrent, "output_dropout"]


def _learn_units(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.text.units import learn_units

    learn_units(job, inputs, out)


def _tune_weights(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.engine.trained.tuning import tune_weights

    tune_weights(job, inputs, out)
