"""A sentence pair as subwords."""

from typing import Any

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.dataset import Example
from seqmill.data.part import Assets, Preparation
from seqmill.data.text.settings import BpeJob, BpeSettings
from seqmill.data.views.view import View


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

    def encode(self, item: Pair) -> Example:
        source, target = item.source, item.target or ""
        return {"source": self.source.encode(source), "target": self.target.encode(target)}
