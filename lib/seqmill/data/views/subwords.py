"""A sentence pair as subwords."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.dataset import Example
from seqmill.data.part import Assets, Preparation
from seqmill.data.text.settings import BpeJob, BpeSettings
from seqmill.data.views.view import View
from seqmill.errors import UserError, did_you_mean


def bpe_preparation(job: BpeJob) -> Preparation:
    return Preparation("bpe", "seqmill.data.text.bpe:learn_bpe", job, step="bpe")


class SubwordPair(View):
    """`source` and `target` are ids, each with the end token."""

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.text.bpe import Subwords

        # The two vocabularies are one object if they were learned jointly.
        is_joint = "bpe" in assets
        self.source = Subwords(assets["bpe" if is_joint else "source-bpe"])
        self.target = self.source if is_joint else Subwords(assets["target-bpe"])

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        bpe = settings.bpe
        shared = bpe.model_dump(include=set(BpeSettings.model_fields))
        if bpe.joint:
            return {"bpe": bpe_preparation(BpeJob(**shared))}
        own = {"size": bpe.target_size, "size_key": "bpe.target_size"} if bpe.target_size else {}
        return {
            "source-bpe": bpe_preparation(BpeJob(**shared, sides=("source",))),
            "target-bpe": bpe_preparation(BpeJob(**shared | own, sides=("target",))),
        }

    @staticmethod
    def reserving(jobs: dict[str, Preparation], tags: list[str]) -> dict[str, Preparation]:
        """The preparations for a mixture whose members have these tags, or "" for none."""
        name = "bpe" if "bpe" in jobs else "source-bpe"
        settings = jobs[name].settings.model_copy(update={"tags": tuple(sorted(set(tags)))})
        return jobs | {name: replace(jobs[name], settings=settings)}

    @staticmethod
    def tagged(items: Iterable[Pair], tag: str, assets: Assets) -> Iterable[Pair]:
        """The pairs as `predict` would be given them. A model of one corpus has no tags."""
        from seqmill.data.text.bpe import read_tags

        if not (known := read_tags(assets.get("bpe") or assets["source-bpe"])):
            return items
        if tag not in known:
            hint = did_you_mean(tag, filter(None, known))
            raise UserError(f"the model has not learned the corpus's `tag`, `{tag}`. {hint}")
        return (Pair(f"{tag} {pair.source}", pair.target) for pair in items)

    def encode(self, item: Pair) -> Example:
        source = self.source.encode_tagged if self.source.tags else self.source.encode
        return {"source": source(item.source), "target": self.target.encode(item.target or "")}
