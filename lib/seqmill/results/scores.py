"""The scores of a variant's finished and up-to-date score jobs."""

import re
from collections.abc import Iterable
from typing import Any

from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.store.folder import SCORES_FILE
from seqmill.engine.store.freshness import Freshness
from seqmill.files.atomic import read_json

Scores = dict[str, dict[str, dict[str, Any]]]
"""{split: {metric: {value, low, high, ...}}}"""
IN_PERCENT = re.compile(r"bleu|chrf|ter|wer|cer|distinct_\d|(root|all)_(binary_)?accuracy")


def fresh_scores(pipeline: Pipeline, store: Freshness) -> Scores:
    return {
        split: read_json(store.folder(job.address).out / SCORES_FILE)
        for split, job in pipeline.scored.items()
        if store.is_fresh(job.address)
    }


def shown_overlap(overlap: dict[str, Any] | None) -> str:
    """Empty if nothing is known of the training data, as for a model folder from elsewhere."""
    if not overlap:
        return ""
    if overlap.get("is_lower_bound"):
        return f"≥{overlap['value']:.1f}%"
    return "<0.1%" if 0 < overlap["value"] < 0.05 else f"{overlap['value']:.1f}%"


def overlap_note(overlaps: Iterable[dict[str, Any] | None]) -> str:
    is_bound = any(each.get("is_lower_bound") for each in overlaps if each)
    return (
        "Overlap is the share of the items that are also in a system's training data."
        + " With ≥, some of that data is unknown or purged." * is_bound
    )


def decimals(metric: str) -> int:
    """How many decimals to print: one for a percentage, and three for a metric of unknown scale."""
    return 1 if IN_PERCENT.fullmatch(metric) else 3
