"""Score one decoded split, and measure its overlap with the training data."""

import logging
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from seqmill.data.alterations import count_alterations, describe_alterations
from seqmill.data.text.whisper_normalizers import NormalizerName
from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import ITEM_SCORES_FILE, RESAMPLES_FILE, SCORES_FILE, JobFolder
from seqmill.engine.store.integrity import is_whole
from seqmill.engine.store.record import Record
from seqmill.errors import UserError
from seqmill.files.atomic import write_json
from seqmill.own_code import metric_name
from seqmill.scoring.decoded import read_outputs
from seqmill.tasks.task import Scores
from seqmill.wording import counted

log = logging.getLogger(__name__)

TRAINED_ON = "parsed.train"
"""The role of the training data. That of a model's ancestors and members gets a number too."""
WHISPER_NAMES = get_args(NormalizerName)


class Score(Step):
    name = "score"
    product = "scored"
    reads = {"parsed": "parsed.{split}", "decoded": "decoded.{split}"}
    one_result_per = "scored split"
    family_parts = ("scorer",)

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        reports = record.wrote.keys() - {SCORES_FILE, RESAMPLES_FILE, ITEM_SCORES_FILE}
        return {f"{split}.{name}": folder.out / name for name in reports}

    def run(self, job: JobContext) -> None:
        from seqmill.data.corpora.overlap import measure_overlap
        from seqmill.data.corpora.splits import ParsedSplit
        from seqmill.scoring.bootstrap import statistics_behind, take_resamples
        from seqmill.scoring.item_scores import write_item_scores

        items = ParsedSplit(job.inputs["parsed"], job.family.item)
        scores = score_split(job, items, job.inputs["decoded"], job.out)
        resamples = take_resamples(scores)
        write_json(job.out / RESAMPLES_FILE, resamples)
        write_item_scores(job.out / ITEM_SCORES_FILE, statistics_behind(resamples, len(items)))
        if trained_on := [ParsedSplit(each, job.family.item) for each in _training_data(job)]:
            is_complete = "some_training_data_is_unknown" not in job.settings
            scores["overlap"] = measure_overlap(items, trained_on, is_complete)
        else:
            next(iter(scores.values()))["items"] = len(items)
        if altered := count_alterations(job.inputs["decoded"]):
            next(iter(scores.values()))["altered"] = altered
            log.warning(f"of {counted(len(items), 'item')}: {describe_alterations(altered)}")
        write_json(job.out / SCORES_FILE, scores)
        log.info("  ".join(f"{name} {score['value']:.2f}" for name, score in scores.items()))


def _training_data(job: JobContext) -> list[Path]:
    """A folder for each parsed split. Its keys will do for text, and must where it is purged."""
    spec = job.spec
    splits = [job.folder.sibling(spec.inputs[r]) for r in spec.inputs if r.startswith(TRAINED_ON)]
    keys = [Path(spec.files[r]["path"]) for r in spec.files if r.startswith(TRAINED_ON)]

    def has_sound(parsed: JobFolder) -> bool:
        record = parsed.record() if job.family.item.comes_as_file else None
        return bool(record and is_whole(parsed, record, remember=True))

    return [
        parsed.out if has_sound(parsed) or not parsed.kept.is_dir() else parsed.kept
        for parsed in (*splits, *(JobFolder(path.parents[1]) for path in keys))
    ]


def score_split(job: JobContext, items: Iterable[Any], decoded: Path, out: Path) -> Scores:
    """The family's scores of the outputs in `decoded`, and then those of `score.metrics`."""
    from seqmill.engine.store.scorer_libraries import libraries_behind
    from seqmill.scoring.own_metrics import OwnMetric

    scores = job.family.score_outputs(items, decoded, job.family_settings, job.assets, out)
    libraries = libraries_behind(job.family.modules_of("scorer"))
    if getattr(getattr(job.family_settings, "score", None), "normalizer", None) in WHISPER_NAMES:
        libraries["whisper-normalizer"] = version("whisper-normalizer")
    libraries_of = dict.fromkeys(scores, libraries)
    if references := job.settings.get("metrics"):
        outputs, items = read_outputs(decoded), list(items)
        for reference in references:
            if (name := metric_name(reference)) in scores:
                raise UserError(f"`score.metrics`: there is already a score called `{name}`")
            scores[name] = OwnMetric(reference).with_interval(outputs, items)
            libraries_of[name] = libraries_behind([reference.partition(":")[0]])
    # `seqmill compare` refuses scores that differ in these, as it does for signatures.
    for name in filter(libraries_of.get, scores):
        scores[name]["libraries"] = libraries_of[name]
    return scores


STEP = Score()
