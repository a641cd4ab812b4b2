"""What planning knows of each search. Their code is named, as it needs torch."""

from typing import Any, ClassVar

from seqmill.data.part import Part, Preparation
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.settings import LanguageModelJob
from seqmill.errors import UserError
from seqmill.settings import Settings


class SearchMethod(Part):
    code: ClassVar[str]
    """The `Search`, which is built as `Search(model, settings, assets)`."""
    greedy_decode: ClassVar[dict[str, Any]] = {}
    """The `decode` settings with which dev is decoded during training."""
    decode_for_files: ClassVar[tuple[str, ...]] = ("nbest",)
    """The `decode` settings that only ask for files beside `hyp`."""
    weights: ClassVar[tuple[str, ...]] = ()
    """The `decode` settings that are tuned on dev if there is a language model."""
    tuning_kind: ClassVar[str] = "search-tuning"
    """The name of that preparation in hashes."""

    @classmethod
    def uses_tuning(cls, settings: Any) -> bool:
        """Whether this `decode` section needs the preparations that read the weights."""
        return not cls.weights or any(getattr(settings.decode, key) is None for key in cls.weights)

    @classmethod
    def tuning_decode(cls, settings: Any) -> dict[str, Any] | None:
        """The `decode` settings that the tuned weights hold for. None if nothing is tuned."""
        return {} if cls.weights and settings.language_model else None

    @classmethod
    def unused_in_selection(cls, settings: Any) -> set[str]:
        """The preparations, and the keys of `greedy_decode`, that are left out when dev is decoded
        during training. Without the language model, a change to it retrains nothing."""
        return {"language-model"} if cls.weights else set()

    @classmethod
    def runs_on_cpu(cls, settings: Any) -> bool:
        """Whether most of decoding is a search that no GPU speeds up."""
        return False

    @classmethod
    def check_training(cls, settings: Any) -> None:
        for key in cls.weights:
            if getattr(settings.decode, key) is not None and not settings.language_model:
                raise UserError(f"`decode.{key}` needs a `language_model`")
            if key in settings.train.select_decode and key not in cls.greedy_decode:
                raise UserError(
                    f"`train.select_decode.{key}` has no effect, as epochs are chosen without the "
                    "language model"
                )


def language_model_preparation(
    settings: Any, side: str, serves: tuple[str, ...] = ("package",)
) -> dict[str, Preparation]:
    if not settings.language_model:
        return {}
    text = getattr(settings, "text", Normalization())
    job = LanguageModelJob(text=text, language_model=settings.language_model, side=side)
    build = "seqmill.data.text.language_model:build_language_model"
    return {"language-model": Preparation("language-model", build, job, serves=serves)}


def need_words(settings: Any, search: str) -> None:
    if settings.language_model and settings.language_model.unit != "words":
        raise UserError(f"`language_model.unit`: {search} needs a model of `words`")


class Beam(SearchMethod):
    code = "seqmill.search.stepwise:StepwiseSearch"
    greedy_decode: ClassVar[dict[str, Any]] = {"beam": 1}
    decode_for_files = ("nbest", "alignments")
    weights = ("lm_weight",)
    side: ClassVar[str] = "target"
    """The text of each item from which the language model learns."""

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        return language_model_preparation(settings, cls.side)

    @classmethod
    def check(cls, settings: Any) -> None:
        need_words(settings, "beam search")


class CtcPrefix(SearchMethod):
    code = "seqmill.search.ctc.search:CtcSearch"
    greedy_decode: ClassVar[dict[str, Any]] = {"beam": 1}
    weights: ClassVar[tuple[str, ...]] = ("alpha", "beta")
    tuning_kind = "ctc-tuning"

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        return language_model_preparation(settings, "text")

    @classmethod
    def uses_tuning(cls, settings: Any) -> bool:
        return settings.decode.beam > 1 and super().uses_tuning(settings)

    @classmethod
    def runs_on_cpu(cls, settings: Any) -> bool:
        decode = settings.decode
        return decode.beam > 1 and bool(
            settings.language_model or decode.nbest or decode.has_plain_beam
        )


class Viterbi(SearchMethod):
    code = "seqmill.search.graph.search:GraphSearch"
    greedy_decode: ClassVar[dict[str, Any]] = {"lm_weight": 1}  # Tuning comes after training.
    decode_for_files = ("nbest", "lattice_beam")
    weights = ("lm_weight",)
    tuning_kind = "graph-tuning"

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        build = "seqmill.search.graph.decoding_graph:build_decoding_graph"
        reads = ("graphs", "language-model")
        graph = Preparation("decoding-graph", build, Settings(), reads, serves=("package",))
        return language_model_preparation(settings, "text", serves=()) | {"decoding-graph": graph}

    @classmethod
    def check(cls, settings: Any) -> None:
        need_words(settings, "this family's graph")

    @classmethod
    def runs_on_cpu(cls, settings: Any) -> bool:
        return True


class BestClass(SearchMethod):
    code = "seqmill.search.classes:ClassSearch"


class SampledBeams(SearchMethod):
    code = "seqmill.search.replies.sampling:Sampler"
    greedy_decode: ClassVar[dict[str, Any]] = {"beam": 1, "top_n": 1}


class ChosenDecoder(SearchMethod):
    """Only the chosen decoder is tuned, as each takes several searches of dev."""

    code = "seqmill.search.decoders:open_decoder"
    greedy_decode: ClassVar[dict[str, Any]] = {"beam": 1, "lm_weight": 1}
    decode_for_files = Viterbi.decode_for_files
    weights = ("alpha", "beta", "lm_weight")
    side: ClassVar[str] = "text"

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        graph = Viterbi.preparations(settings) if "lf-mmi" in settings.model.decoders else {}
        return graph | language_model_preparation(settings, cls.side)

    @classmethod
    def uses_tuning(cls, settings: Any) -> bool:
        decode = settings.decode
        is_greedy_ctc = (decode.decoder, decode.beam) == ("ctc", 1)
        is_set = decode.lm_weight is not None or None not in (decode.alpha, decode.beta)
        return not is_greedy_ctc and not is_set

    @classmethod
    def tuning_decode(cls, settings: Any) -> dict[str, Any] | None:
        decoder = settings.decode.resolved(settings.model.decoders).decoder
        return {"decoder": decoder} if settings.language_model else None

    @classmethod
    def unused_in_selection(cls, settings: Any) -> set[str]:
        usual = settings.decode.decoders_for(settings.model.decoders)[0]
        if (settings.train.select_decode.get("decoder") or usual) == "lf-mmi":
            return {"language-model", "beam"}  # Its beam is a difference in cost.
        return {"language-model", "decoding-graph", "lm_weight"}

    @classmethod
    def runs_on_cpu(cls, settings: Any) -> bool:
        decode = settings.decode
        return decode.decoder == "lf-mmi" or (decode.decoder == "ctc" and decode.beam != 1)

    @classmethod
    def check_training(cls, settings: Any) -> None:
        super().check_training(settings)
        heads, in_selection = settings.model.decoders, settings.train.select_decode.get("decoder")
        settings.decode.resolved(heads)
        decoders = settings.decode.decoders_for(heads)
        if in_selection and in_selection not in decoders:
            raise UserError(
                f"`train.select_decode.decoder`: this model decodes with "
                f"{' or '.join(decoders)}, not with `{in_selection}`"
            )
        if "lf-mmi" in heads and not settings.language_model:
            raise UserError("`model.decoders`: the graph of `lf-mmi` needs a `language_model`")
        if list(heads) != ["ctc"]:
            need_words(settings, "every decoder but `ctc`")


class ChosenTranslator(ChosenDecoder):
    side = "translation"
