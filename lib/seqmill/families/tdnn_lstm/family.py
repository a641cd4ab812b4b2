"""The registration of TDNN+LSTM."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.errors import UserError
from seqmill.families.family import Assets, Preparation
from seqmill.families.speech.family import (
    SpeechFamily,
    audio_preparations,
    language_model_preparation,
)
from seqmill.models.settings.tdnn_lstm import GraphsJob, TdnnLstmSettings, TuningJob
from seqmill.settings import Settings

if TYPE_CHECKING:
    from seqmill.data.dataset import Example
    from seqmill.models.model import Model
    from seqmill.search.search import Search


class TdnnLstmFamily(SpeechFamily):
    name = "tdnn-lstm"
    settings = TdnnLstmSettings

    statistics = ("loss", "mmi_loss", "saturation")
    greedy_decode: ClassVar[dict[str, Any]] = {"lm_weight": 1}  # Tuning comes after training.
    may_change = (
        *SpeechFamily.may_change,
        *("objective.leak", "objective.output_l2", "objective.xent", "objective.xent_from"),
    )
    sections: ClassVar[dict[str, tuple[str, ...]]] = {
        "encode": ("features", "text", "speaker_vector_size"),
        "train": (
            *("features", "augment", "spec_augment", "speaker_vector_size"),
            *("objective", "model", "train"),
        ),
        "package": ("features", "text", "speaker_vector_size", "objective", "model"),
        "decode": ("decode",),
        "score": ("text", "score"),
    }

    def encode_items(
        self, items: Iterable[Utterance], settings: TdnnLstmSettings, assets: Assets
    ) -> Iterator["Example"]:
        from seqmill.data.views.numerators import encode_utterances

        return encode_utterances(items, settings, assets)

    def build_model(self, settings: TdnnLstmSettings, assets: Assets) -> "Model":
        from seqmill.models.tdnn_lstm import TdnnLstm

        return TdnnLstm(settings, assets)

    def build_search(self, model: Any, settings: TdnnLstmSettings, assets: Assets) -> "Search":
        from seqmill.search.graph.search import Recognizer

        return Recognizer(model, settings, assets)

    def preparations(self, settings: TdnnLstmSettings) -> dict[str, Preparation]:
        tuned_with = TuningJob.model_fields.keys() - {"family"}
        return {
            **audio_preparations(settings),
            "graphs": Preparation(
                "training-graphs",
                _build_training_graphs,
                GraphsJob(
                    text=settings.text, units=settings.units, objective=settings.objective.kind
                ),
            ),
            "language-model": language_model_preparation(
                settings.text, settings.language_model, serves=()
            ),
            "decoding-graph": Preparation(
                "decoding-graph",
                _build_decoding_graph,
                Settings(),
                reads=("graphs", "language-model"),
                serves=("package",),
            ),
            "tuning": Preparation(
                "graph-tuning",
                _tune_weight,
                TuningJob(family=self.name, **{key: getattr(settings, key) for key in tuned_with}),
                reads=(
                    *("weights", "parsed.dev", "encoded.dev"),
                    *("statistics", "graphs", "decoding-graph"),
                ),
                serves=("package",),
            ),
        }

    def check(self, settings: TdnnLstmSettings) -> None:
        if settings.language_model.unit != "words":
            raise UserError("`language_model.unit`: this family's graph needs a model of `words`")
        if settings.objective.kind == "ctc" and settings.train.select_by == "mmi_loss":
            raise UserError("`train.select_by`: CTC has no `mmi_loss`. Select by `loss`.")
        if settings.train.shrinkage.saturation is not None and "lstm" not in settings.model.layers:
            raise UserError("`train.shrinkage.saturation` is of LSTMs, and `model.layers` has none")
        super().check(settings)

    def ensemble_needs(self, settings: TdnnLstmSettings) -> dict[str, Any]:
        return {"`model.subsampling`": settings.model.subsampling}

    def uses_tuning(self, settings: TdnnLstmSettings) -> bool:
        return settings.decode.lm_weight is None

    def searches_on_cpu(self, settings: TdnnLstmSettings) -> bool:
        return True

    def dropout_sites(self, settings: TdnnLstmSettings) -> list[str]:
        layers = settings.model.named_layers
        return [f"{name}.dropout" for name, layer in layers.items() if layer == "lstm"]


def _build_training_graphs(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.graphs.training_graphs import build_training_graphs

    build_training_graphs(job, inputs, out)


def _build_decoding_graph(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.search.graph.decoding_graph import build_decoding_graph

    build_decoding_graph(job, inputs, out)


def _tune_weight(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.families.tdnn_lstm.tuning import tune_weight

    tune_weight(job, inputs, out)
