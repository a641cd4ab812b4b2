"""Sentence pairs as subword ids."""

from collections.abc import Iterable, Iterator

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.dataset import Example
from seqmill.data.text.bpe import Subwords
from seqmill.families.family import Assets


def vocabularies(assets: Assets) -> tuple[Subwords, Subwords]:
    """The source's and the target's, which are one object if they were learned jointly."""
    if "bpe" in assets:
        joint = Subwords(assets["bpe"])
        return joint, joint
    return Subwords(assets["source-bpe"]), Subwords(assets["target-bpe"])


def encode_pairs(pairs: Iterable[Pair], settings: object, assets: Assets) -> Iterator[Example]:
    source, target = vocabularies(assets)
    for pair in pairs:
        yield {"source": source.encode(pair.source), "target": target.encode(pair.target or "")}
