"""A variant's scores, as far as they are fresh."""

from typing import Any

from seqmill.files.atomic import read_json
from seqmill.plan.pipeline import Pipeline
from seqmill.store.folder import SCORES_FILE
from seqmill.store.freshness import Freshness

Scores = dict[str, dict[str, dict[str, Any]]]
"""{split: {metric: {value, low, high, ...}}}"""


def fresh_scores(pipeline: Pipeline, store: Freshness) -> Scores:
    return {
        split: read_json(store.folder(job.address).out / SCORES_FILE)
        for split, job in pipeline.scored.items()
        if store.is_fresh(job.address)
    }


def decimals(metric: str) -> int:
    """How many digits after the point say something. Most metrics are in percent."""
    return 3 if metric.startswith("bits") else 1
