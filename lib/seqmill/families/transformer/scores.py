"""Scoring a decoded split of sentence pairs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.families.family import Assets
from seqmill.models.settings.transformer import ScoreSettings, TransformerSettings
from seqmill.scoring.translation import corpus_bleu, corpus_chrf, score_translations


def score_pairs(
    pairs: Iterable[Pair], decoded: Path, settings: TransformerSettings, assets: Assets, out: Path
) -> dict[str, dict[str, Any]]:
    pairs = list(pairs)
    return score_translations(
        hypotheses=(decoded / "hyp").read_bytes().decode().split("\n")[:-1],
        references=[pair.target or "" for pair in pairs],
        sources=[pair.source for pair in pairs],
        tokenize=settings.score.tokenize,
        lowercase=settings.score.lowercase,
        more_references=[pair.more_targets for pair in pairs],
        language=settings.score.language,
    )


def bleu_or_chrf(name: str, pairs: list[Pair], decoded: Path, settings: ScoreSettings) -> float:
    """One value alone. TER takes long on the output of a model that has only begun to learn."""
    hypotheses = (decoded / "hyp").read_bytes().decode().split("\n")[:-1]
    references, lowercase = [pair.references for pair in pairs], settings.lowercase
    if name == "chrf":
        return corpus_chrf(hypotheses, references, lowercase)
    return corpus_bleu(hypotheses, references, settings.tokenize, lowercase, settings.language)
