"""The Transformer's registration."""

from typing import Any

from seqmill.corpora.parallel.pair import Pair
from seqmill.errors import UserError
from seqmill.families.family import Family, Preparation
from seqmill.families.transformer.settings import TransformerSettings
from seqmill.text.settings import BpeJob


class TransformerFamily(Family):
    name = "transformer"
    item = Pair
    settings = TransformerSettings

    encoder = "seqmill.families.transformer.vocabulary:encode_pairs"
    model = "seqmill.families.transformer.model:Transformer"
    search = "seqmill.families.transformer.translator:Translator"
    scorer = "seqmill.families.transformer.scores:score_pairs"
    exporter = "seqmill.families.transformer.export:to_ctranslate2"

    def preparations(self, settings: TransformerSettings) -> dict[str, Preparation]:
        bpe = settings.bpe
        shared = bpe.model_dump(exclude={"joint", "target_size"})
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
        return {
            name: Preparation("bpe", "seqmill.text.bpe:learn_bpe", job, step="bpe")
            for name, job in jobs.items()
        }

    def check(self, settings: TransformerSettings) -> None:
        if settings.decode.alignments and settings.model.output != "hmm":
            raise UserError("`decode.alignments` needs `model.output: hmm`")
        if settings.train.order == "stream":
            raise UserError("`train.order: stream` is for running text, not for sentence pairs")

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
        return sites
