"""The Transformer's registration."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.text.settings import BpeJob, BpeSettings
from seqmill.engine.store.folder import SCORES_FILE
from seqmill.errors import UserError
from seqmill.families.family import Assets, Family, Preparation, Scores
from seqmill.families.subwords import bpe_preparation
from seqmill.files.atomic import read_json
from seqmill.models.settings.transformer import TransformerSettings

if TYPE_CHECKING:
    from seqmill.data.dataset import Example
    from seqmill.engine.trained.model import TrainedModel
    from seqmill.models.model import Model
    from seqmill.search.search import Search


class TransformerFamily(Family):
    name = "transformer"
    item = Pair
    settings = TransformerSettings

    score_names = ("bleu", "chrf", "ter")
    greedy_decode: ClassVar[dict[str, Any]] = {"beam": 1}
    decode_for_files = ("nbest", "alignments")
    sections: ClassVar[dict[str, tuple[str, ...]]] = Family.sections | {
        "train": ("bpe.dropout", "bpe.target_dropout", "model", "train")
    }

    def encode_items(
        self, items: Iterable[Pair], settings: TransformerSettings, assets: Assets
    ) -> Iterator["Example"]:
        from seqmill.data.views.subwords import encode_pairs

        return encode_pairs(items, settings, assets)

    def build_model(self, settings: TransformerSettings, assets: Assets) -> "Model":
        from seqmill.models.transformer import Transformer, TransformerWithBpeDropout

        if settings.bpe.dropout or settings.bpe.target_dropout:
            return TransformerWithBpeDropout(settings, assets)
        return Transformer(settings, assets)

    def build_search(self, model: Any, settings: TransformerSettings, assets: Assets) -> "Search":
        from seqmill.search.stepwise import Translator

        return Translator(model, settings, assets)

    def score_outputs(
        self,
        items: Iterable[Pair],
        decoded: Path,
        settings: TransformerSettings,
        assets: Assets,
        out: Path,
    ) -> Scores:
        from seqmill.families.transformer.scores import score_pairs

        return score_pairs(items, decoded, settings, assets, out)

    def way_of_scoring(self, sections: dict[str, Any], scored: Path) -> Any:
        """What counts is the tokenizer that BLEU used, whether it was written or chosen."""
        score = dict(sections.get("score", {}))
        written = score.pop("tokenize", "13a")
        # A subclass may have a scorer of its own, without a signature.
        signature = (read_json(scored / SCORES_FILE) or {}).get("bleu", {}).get("signature", "")
        used = signature.partition("tok:")[2].partition("|")[0]
        return {**sections, "score": score, "tokenizer": used or written}

    def score_for_selection(
        self,
        name: str,
        items: list[Pair],
        decoded: Path,
        settings: TransformerSettings,
        assets: Assets,
    ) -> float:
        from seqmill.families.transformer.scores import bleu_or_chrf

        if name in ("bleu", "chrf"):
            return bleu_or_chrf(name, items, decoded, settings.score)
        return super().score_for_selection(name, items, decoded, settings, assets)

    def export_model(self, trained: "TrainedModel", folder: Path, quantization: str) -> None:
        from seqmill.models.to_ctranslate2 import to_ctranslate2

        to_ctranslate2(trained, folder, quantization)

    def preparations(self, settings: TransformerSettings) -> dict[str, Preparation]:
        bpe = settings.bpe
        shared = bpe.model_dump(include=set(BpeSettings.model_fields))
        if bpe.joint:
            jobs = {"bpe": BpeJob(**shared)}
        else:
            own: dict[str, Any] = (
                {"size": bpe.target_size, "size_key": "bpe.target_size"} if bpe.target_size else {}
            )
            jobs = {
                "source-bpe": BpeJob(**shared, sides=("source",)),
                "target-bpe": BpeJob(**shared | own, sides=("target",)),
            }
        return {name: bpe_preparation(job) for name, job in jobs.items()}

    def check(self, settings: TransformerSettings) -> None:
        if settings.decode.alignments and settings.model.output != "hmm":
            raise UserError("`decode.alignments` needs `model.output: hmm`")
        if settings.train.order == "stream":
            raise UserError("`train.order: stream` is for running text, not for sentence pairs")

    def ensemble_needs(self, settings: TransformerSettings) -> dict[str, Any]:
        return {}

    def dropout_sites(self, settings: TransformerSettings) -> list[str]:
        model = settings.model
        stacks = {
            "encoder": (model.layers, ["self_attention"]),
            "decoder": (
                model.decoder_layers or model.layers,
                ["self_attention", "cross_attention"],
            ),
        }
        sites = []
        for stack, (layers, attentions) in stacks.items():
            within = [f"{sublayer}.dropout" for sublayer in (*attentions, "feed_forward")]
            if model.attention_dropout is not None:
                within += [f"{attention}.attention_dropout" for attention in attentions]
            if model.activation_dropout is not None:
                within.append("feed_forward.activation_dropout")
            if model.dropout_on_embeddings:
                sites.append(f"{stack}.embedding.dropout")
            sites += [
                f"{stack}.layers.{index}.{site}" for index in range(layers) for site in within
            ]
        if model.hmm.source_word:
            sites.append("hmm.dropout")
        return sites
