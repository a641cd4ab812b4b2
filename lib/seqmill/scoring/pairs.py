"""Scoring a decoded split of sentence pairs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.part import Assets
from seqmill.scoring.decoded import read_outputs
from seqmill.scoring.settings import BleuSettings
from seqmill.scoring.translation import corpus_scores, score_translations


def score_pairs(
    pairs: Iterable[Pair], decoded: Path, settings: Any, assets: Assets, out: Path
) -> dict[str, dict[str, Any]]:
    pairs, score = list(pairs), getattr(settings, "score", BleuSettings())
    return score_translations(
        hypotheses=read_outputs(decoded),
        references=[pair.target or "" for pair in pairs],
        sources=[pair.source for pair in pairs],
        tokenize=score.tokenize,
        lowercase=score.lowercase,
        more_references=[pair.more_targets for pair in pairs],
        language=score.language,
    )


def bleu_and_chrf(outputs: list[str], pairs: list[Pair], settings: Any) -> dict[str, float]:
    references = [pair.references for pair in pairs]
    return corpus_scores(outputs, references, getattr(settings, "score", BleuSettings()))
