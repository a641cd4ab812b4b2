"""Score one decoded split, and say how much of it the training data holds."""

import logging

from seqmill.corpora.splits import ParsedSplit
from seqmill.files.atomic import write_json
from seqmill.scoring.bootstrap import take_resamples
from seqmill.steps.task import Task
from seqmill.store.folder import RESAMPLES_FILE, SCORES_FILE

log = logging.getLogger(__name__)


def run(task: Task) -> None:
    items = ParsedSplit(task.inputs["parsed"], task.family.item)
    scores = task.family.score_outputs(
        items, task.inputs["decoded"], task.family_settings, task.assets, task.out
    )
    write_json(task.out / RESAMPLES_FILE, take_resamples(scores))
    shared = items.overlap(ParsedSplit(task.inputs["parsed.train"], task.family.item))
    scores["overlap"] = {"value": 100 * shared / len(items), "count": shared, "items": len(items)}
    write_json(task.out / SCORES_FILE, scores)
    log.info("  ".join(f"{name} {score['value']:.2f}" for name, score in scores.items()))
