"""Score one decoded split, and say how much of it the training data holds."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from seqmill.files.atomic import write_json
from seqmill.step import Step, Task
from seqmill.store.folder import RESAMPLES_FILE, SCORES_FILE, JobFolder
from seqmill.store.record import Record

if TYPE_CHECKING:
    from seqmill.plan.pipeline import Pipeline

log = logging.getLogger(__name__)


class Score(Step):
    name = "score"
    product = "scored"
    reads = {
        "parsed": "parsed.{split}",
        "decoded": "decoded.{split}",
        "parsed.train": "parsed.train",
    }
    kept_only = ("parsed.train",)  # The overlap needs only the hashes of the training items.
    family_methods = ("score_outputs",)

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        splits = pipeline.variant.corpus.splits
        return [name for name, split in splits.items() if name != "train" and split.has_references]

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        reports = record.wrote.keys() - {SCORES_FILE, RESAMPLES_FILE}
        return {f"{split}.{name}": folder.out / name for name in reports}

    def run(self, task: Task) -> None:
        from seqmill.corpora.splits import ParsedSplit
        from seqmill.scoring.bootstrap import take_resamples

        items = ParsedSplit(task.inputs["parsed"], task.family.item)
        scores = task.family.score_outputs(
            items, task.inputs["decoded"], task.family_settings, task.assets, task.out
        )
        write_json(task.out / RESAMPLES_FILE, take_resamples(scores))
        shared = items.overlap(ParsedSplit(task.inputs["parsed.train"], task.family.item))
        scores["overlap"] = {
            "value": 100 * shared / len(items),
            "count": shared,
            "items": len(items),
        }
        write_json(task.out / SCORES_FILE, scores)
        log.info("  ".join(f"{name} {score['value']:.2f}" for name, score in scores.items()))


STEP = Score()
