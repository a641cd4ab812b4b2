"""DeepSpeech2's registration."""

from typing import ClassVar

from seqmill.errors import UserError
from seqmill.families.deepspeech2.settings import DeepSpeech2Settings, TuningJob
from seqmill.families.family import Preparation
from seqmill.families.speech import SpeechFamily, audio_preparations, language_model_preparation
from seqmill.text.settings import BpeJob, UnitsJob


class DeepSpeech2Family(SpeechFamily):
    name = "deepspeech2"
    settings = DeepSpeech2Settings

    encoder = "seqmill.families.deepspeech2.examples:encode_utterances"
    model = "seqmill.families.deepspeech2.model:DeepSpeech2"
    search = "seqmill.families.deepspeech2.recognizer:Recognizer"

    statistics = ("loss", "wer")
    sections: ClassVar[dict[str, tuple[str, ...]]] = {
        "encode": ("features", "text"),
        "train": ("features", "augment", "spec_augment", "model", "train"),
        "package": ("features", "text", "model"),
        "decode": ("decode",),
        "score": ("text", "score"),
    }

    def preparations(self, settings: DeepSpeech2Settings) -> dict[str, Preparation]:
        bpe = BpeJob(**dict(settings.bpe)) if settings.bpe else None
        jobs = {
            "units": Preparation(
                "units", "seqmill.text.units:learn_units", UnitsJob(text=settings.text, bpe=bpe)
            ),
            **audio_preparations(settings),
        }
        if settings.language_model:
            jobs["language-model"] = language_model_preparation(
                settings.text, settings.language_model, serves=("package",)
            )
            jobs["tuning"] = Preparation(
                "ctc-tuning",
                "seqmill.families.deepspeech2.tuning:tune_weights",
                TuningJob(model=settings.model, features=settings.features, tuning=settings.tuning),
                reads=("weights", "encoded.dev", "units", "statistics", "language-model"),
                serves=("package",),
            )
        return jobs

    def check(self, settings: DeepSpeech2Settings) -> None:
        language_model, decode = settings.language_model, settings.decode
        if language_model is None and (decode.alpha, decode.beta) != (None, None):
            raise UserError("`decode.alpha` and `decode.beta` need a `language_model`")
        if settings.bpe and language_model and language_model.unit == "characters":
            raise UserError("`language_model.unit: characters` does not go with `bpe`")
        super().check(settings)

    def dropout_sites(self, settings: DeepSpeech2Settings) -> list[str]:
        recurrent = (f"recurrent.{index}.dropout" for index in range(settings.model.layers))
        return [*recurrent, "output_dropout"]
