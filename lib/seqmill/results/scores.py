"""A variant's up-to-date scores, and how tables write metrics and their values."""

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
SPELLINGS = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "ter": "TER",
    "wer": "WER",
    "cer": "CER",
    "bits_per_char": "Bits/char",
    "bits_saved": "Bits saved",
    "distinct_1": "Distinct-1",
    "distinct_2": "Distinct-2",
    "root_accuracy": "Accuracy",
    "root_binary_accuracy": "Binary accuracy",
    "all_accuracy": "Phrase accuracy",
    "all_binary_accuracy": "Binary phrase accuracy",
}
# A single utterance is scored by its number of errors. By its rate, the shortest would always lead.
ERROR_COUNTS = {"wer": "word errors", "cer": "character errors"}
RIGHT_OR_WRONG = ("root_accuracy", "root_binary_accuracy")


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


def shown_score(value: float, metric: str, sign: str = "") -> str:
    """With one decimal for a percentage, and three for a metric of unknown scale."""
    return f"{value:{sign}.{1 if IN_PERCENT.fullmatch(metric) else 3}f}"


def spelled(metric: str) -> str:
    return SPELLINGS.get(metric, metric)


def with_direction(metric: str, lower_is_better: bool) -> str:
    return f"{spelled(metric)} {'↓' if lower_is_better else '↑'}"


def metric_called(name: str, known: set[str]) -> str:
    """The metric that a user means by `name`, which may be spelled as the tables spell it."""
    if name in known:
        return name
    return next((each for each in known if spelled(each).lower() == name.lower()), name)
