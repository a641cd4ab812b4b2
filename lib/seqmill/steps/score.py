"""Score one decoded split, and measure its overlap with the training data."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqmill.errors import UserError
from seqmill.families.family import Scores
from seqmill.files.atomic import write_json
from seqmill.own_code import metric_name
from seqmill.step import Step, Task
from seqmill.steps.decode import Decode
from seqmill.store.code import fingerprints, is_seqmills
from seqmill.store.folder import ITEM_SCORES_FILE, RESAMPLES_FILE, SCORES_FILE, JobFolder
from seqmill.store.job import Job, hash_of
from seqmill.store.record import Record

if TYPE_CHECKING:
    from seqmill.plan.pipeline import Pipeline

log = logging.getLogger(__name__)


class Score(Step):
    name = "score"
    product = "scored"
    reads = {"parsed": "parsed.{split}", "decoded": "decoded.{split}"}
    kept_only = ("parsed.train",)  # The overlap needs only the hashes of the training items.
    family_methods = ("score_outputs",)

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        splits = pipeline.variant.corpus.splits
        return [name for name in Decode().result_splits(pipeline) if splits[name].has_references]

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        inputs = {role: pipeline.job(name.format(split=split)) for role, name in self.reads.items()}
        if training_data := pipeline.training_data:
            inputs["parsed.train"] = training_data
        more: dict[str, Any] = {}
        modules = [reference.partition(":")[0] for reference in pipeline.variant.metrics]
        if modules:  # Scoring is cheap, so a metric's code is hashed: an edit scores again.
            code = {
                name: mark for name, mark in fingerprints(modules).items() if not is_seqmills(name)
            }
            more = {"metrics": list(pipeline.variant.metrics), "code": hash_of(code)}
        subject = self.subject(pipeline, split)
        return pipeline.family_job(self, subject, inputs, more_modules=modules, **more)

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        reports = record.wrote.keys() - {SCORES_FILE, RESAMPLES_FILE, ITEM_SCORES_FILE}
        return {f"{split}.{name}": folder.out / name for name in reports}

    def run(self, task: Task) -> None:
        from seqmill.corpora.splits import ParsedSplit
        from seqmill.scoring.bootstrap import statistics_behind, take_resamples
        from seqmill.scoring.item_scores import write_item_scores

        items = ParsedSplit(task.inputs["parsed"], task.family.item)
        scores = score_split(task, items, task.inputs["decoded"], task.out)
        resamples = take_resamples(scores)
        write_json(task.out / RESAMPLES_FILE, resamples)
        write_item_scores(task.out / ITEM_SCORES_FILE, statistics_behind(resamples, len(items)))
        if "parsed.train" in task.inputs:
            shared = items.overlap(ParsedSplit(task.inputs["parsed.train"], task.family.item))
            scores["overlap"] = {
                "value": 100 * shared / len(items),
                "count": shared,
                "items": len(items),
            }
        else:
            next(iter(scores.values()))["items"] = len(items)
        write_json(task.out / SCORES_FILE, scores)
        log.info("  ".join(f"{name} {score['value']:.2f}" for name, score in scores.items()))


def score_split(task: Task, items: Iterable[Any], decoded: Path, out: Path) -> Scores:
    """The family's scores of the outputs in `decoded`, and then those of `score.metrics`."""
    from seqmill.scoring.own_metrics import OwnMetric

    scores = task.family.score_outputs(items, decoded, task.family_settings, task.assets, out)
    if references := task.settings.get("metrics"):
        outputs, items = (decoded / "hyp").read_bytes().decode().split("\n")[:-1], list(items)
        for reference in references:
            if (name := metric_name(reference)) in scores:
                raise UserError(f"`score.metrics`: there is already a score called `{name}`")
            scores[name] = OwnMetric(reference).with_interval(outputs, items)
    return scores


STEP = Score()
