"""BLEU, chrF and TER by sacrebleu, on detokenised text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER

from seqmill.errors import UserError
from seqmill.scoring.bootstrap import with_interval


def score_translations(
    hypotheses: Sequence[str],
    references: Sequence[str],
    sources: Sequence[str] | None = None,
    tokenize: str = "13a",
    lowercase: bool = False,
) -> dict[str, dict[str, Any]]:
    """Scores against one reference each. With `sources`, also what copying them would score."""
    if not all(isinstance(text, str) for text in (*hypotheses, *references)):
        raise UserError("hypotheses and references must each be one flat list of sentences")
    if len(hypotheses) != len(references) or not references:
        raise UserError(
            f"there are {len(hypotheses):,} hypotheses for {len(references):,} references. "
            "Each reference needs exactly one, on the same line."
        )
    metrics = {
        "bleu": BLEU(tokenize=tokenize, lowercase=lowercase, force=True),
        "chrf": CHRF(lowercase=lowercase),
        "ter": TER(normalized=tokenize == "zh", asian_support=tokenize == "zh"),
    }
    scores = {}
    for name, metric in metrics.items():
        scores[name] = _score(metric, hypotheses, references)
        if sources is not None and name != "ter":  # TER is slow on text as unlike as this.
            copied = metric.corpus_score(sources, [references]).score
            scores[name]["baselines"] = {"copying the source": copied}
    return scores


def _score(metric: Any, hypotheses: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    # sacrebleu's own bootstrap works through the same two methods, but gives a half-width only.
    statistics = np.array(metric._extract_corpus_statistics(hypotheses, [references]))
    score = with_interval(
        statistics, lambda total: metric._compute_score_from_stats(total.tolist()).score
    )
    return {**score, "signature": str(metric.get_signature())}
