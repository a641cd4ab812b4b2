"""The words that have a trained vector, and the way from any other word to a pretrained one."""

import logging
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.part import Assets
from seqmill.data.text.settings import VocabularyJob
from seqmill.data.text.word_vectors import WordVectors
from seqmill.errors import check_format
from seqmill.files.atomic import read_json, write_json

log = logging.getLogger(__name__)

VOCABULARY_FORMAT = 1
UNKNOWN = 0


def learn_vocabulary(settings: VocabularyJob, inputs: Mapping[str, Any], out: Path) -> None:
    counts = Counter[str]()
    for tree in inputs["parsed.train"]:
        counts.update(map(str.lower, tree.words) if settings.lowercase else tree.words)
    vectors = WordVectors(inputs["vectors"]) if "vectors" in inputs else None
    pretrained = {word for word in counts if vectors and _first_row(vectors, word) is not None}
    least = settings.min_count or np.inf
    words = sorted(word for word, count in counts.items() if word in pretrained or count >= least)
    write_json(
        out / "vocabulary.json",
        {"format": VOCABULARY_FORMAT, "lowercase": settings.lowercase, "words": words},
    )
    kinds = {"a vector of their own": set(words)}
    if vectors:
        kinds["a pretrained vector"] = pretrained
    for kind, kept in kinds.items():
        share = sum(counts[word] for word in kept) / counts.total()
        log.info(f"{len(kept):,} of {len(counts):,} words, or {share:.1%} of the text, have {kind}")


def _first_row(vectors: WordVectors, word: str) -> int | None:
    row = vectors.row(word)
    return vectors.row(word.lower()) if row is None else row


class Vocabulary:
    """Ids below `len` are rows of the trained table. The pretrained vectors' rows follow them."""

    def __init__(self, assets: Assets) -> None:
        stored = read_json(assets["vocabulary"] / "vocabulary.json")
        check_format(stored["format"], VOCABULARY_FORMAT, assets["vocabulary"])
        self._lowercase: bool = stored["lowercase"]
        self._ids = {word: index for index, word in enumerate(stored["words"], UNKNOWN + 1)}
        self.vectors = WordVectors(assets["vectors"]) if "vectors" in assets else None

    def __len__(self) -> int:
        return len(self._ids) + 1

    def id_of(self, word: str) -> int:
        for form in (word.lower(),) if self._lowercase else (word, word.lower()):
            if form in self._ids:
                return self._ids[form]
            if self.vectors and (row := self.vectors.row(form)) is not None:
                return len(self) + row
        return UNKNOWN

    def pretrained_rows(self) -> dict[int, int]:
        """For each trained word that has one, by its id, the vector that it starts from."""
        if self.vectors is None:
            return {}
        rows = ((index, _first_row(self.vectors, word)) for word, index in self._ids.items())
        return {index: row for index, row in rows if row is not None}
