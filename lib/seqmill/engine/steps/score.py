"""Score one decoded split, and measure its overlap with the training data."""

import logging
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from seqmill.data.alterations import count_alterations, describe_alterations
from seqmill.data.text.whisper_normalizers import NormalizerName
from seqmill.engine.steps.decode import Decode
from seqmill.engine.steps.step import Step
from seqmill.engine.store.code.fingerprints import fingerprints
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import ITEM_SCORES_FILE, RESAMPLES_FILE, SCORES_FILE, JobFolder
from seqmill.engine.store.integrity import KEPT_FILES, is_whole
from seqmill.engine.store.job import Job, hash_of
from seqmill.engine.store.lineage import lineage_of
from seqmill.engine.store.record import Record
from seqmill.errors import UserError
from seqmill.files.atomic import write_json
from seqmill.own_code import is_seqmills, metric_name
from seqmill.scoring.decoded import read_outputs
from seqmill.settings import File
from seqmill.tasks.task import Scores
from seqmill.wording import counted

if TYPE_CHECKING:
    from seqmill.engine.plan.jobs.pipeline import Pipeline

log = logging.getLogger(__name__)

TRAINED_ON = "parsed.train"
"""The role of the training data. That of a model's ancestors and members gets a number too."""
WHISPER_NAMES = get_args(NormalizerName)


class Score(Step):
    name = "score"
    product = "scored"
    reads = {"parsed": "parsed.{split}", "decoded": "decoded.{split}"}
    kept_only = (TRAINED_ON,)  # The overlap can do with the hashes of the training items.
    family_parts = ("scorer",)

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        splits = pipeline.variant.corpus.splits
        return [name for name in Decode().result_splits(pipeline) if splits[name].has_references]

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        inputs = {role: pipeline.job(name.format(split=split)) for role, name in self.reads.items()}
        if training_data := pipeline.training_data:
            inputs[TRAINED_ON] = training_data
        files, is_complete = _add_ancestors_data(pipeline, inputs)
        more: dict[str, Any] = {}
        if not is_complete and (files or any(role.startswith(TRAINED_ON) for role in inputs)):
            more["some_training_data_is_unknown"] = True
        modules = [reference.partition(":")[0] for reference in pipeline.variant.metrics]
        if modules:  # Scoring is cheap, so a metric's code is hashed: an edit scores again.
            code = {
                name: mark for name, mark in fingerprints(modules).items() if not is_seqmills(name)
            }
            more |= {"metrics": list(pipeline.variant.metrics), "code": hash_of(code)}
        subject = self.subject(pipeline, split)
        job = pipeline.family_job(self, subject, inputs, files, more_modules=modules, **more)
        job.kept_only = tuple(role for role in inputs if role.startswith(TRAINED_ON))
        return job

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        reports = record.wrote.keys() - {SCORES_FILE, RESAMPLES_FILE, ITEM_SCORES_FILE}
        return {f"{split}.{name}": folder.out / name for name in reports}

    def run(self, context: JobContext) -> None:
        from seqmill.data.corpora.overlap import measure_overlap
        from seqmill.data.corpora.splits import ParsedSplit
        from seqmill.scoring.bootstrap import statistics_behind, take_resamples
        from seqmill.scoring.item_scores import write_item_scores

        items = ParsedSplit(context.inputs["parsed"], context.family.item)
        scores = score_split(context, items, context.inputs["decoded"], context.out)
        resamples = take_resamples(scores)
        write_json(context.out / RESAMPLES_FILE, resamples)
        write_item_scores(context.out / ITEM_SCORES_FILE, statistics_behind(resamples, len(items)))
        if trained_on := [
            ParsedSplit(each, context.family.item) for each in _training_data(context)
        ]:
            is_complete = "some_training_data_is_unknown" not in context.settings
            scores["overlap"] = measure_overlap(items, trained_on, is_complete)
        else:
            next(iter(scores.values()))["items"] = len(items)
        if altered := count_alterations(context.inputs["decoded"]):
            next(iter(scores.values()))["altered"] = altered
            log.warning(f"of {counted(len(items), 'item')}: {describe_alterations(altered)}")
        write_json(context.out / SCORES_FILE, scores)
        log.info("  ".join(f"{name} {score['value']:.2f}" for name, score in scores.items()))


def _add_ancestors_data(
    pipeline: "Pipeline", inputs: dict[str, Job]
) -> tuple[dict[str, File], bool]:
    """Add all else that the model was trained on to `inputs`. Returns the data that only a store
    knows of, as for a model folder, and whether there is no more."""
    lineage = lineage_of(inputs["decoded"], pipeline.graph.local_files.digests)
    own = inputs[TRAINED_ON].address if TRAINED_ON in inputs else None
    files, is_complete = {}, lineage.is_complete
    for number, address in enumerate(sorted(lineage.data.keys() - {own}), 2):
        role, parsed = f"{TRAINED_ON}:{number}", lineage.data[address]
        if isinstance(parsed, Job):
            inputs[role] = parsed
        elif (keys := parsed.folder.kept / KEPT_FILES["parse"][0]).is_file():
            files[role] = File(path=str(keys))
        else:
            is_complete = False
    return files, is_complete


def _training_data(context: JobContext) -> list[Path]:
    """A folder for each parsed split. Its keys will do for text, and must where it is purged."""
    spec = context.spec
    jobs = [context.folder.sibling(spec.inputs[r]) for r in spec.inputs if r.startswith(TRAINED_ON)]
    keys = [Path(spec.files[r]["path"]) for r in spec.files if r.startswith(TRAINED_ON)]

    def has_sound(job: JobFolder) -> bool:
        record = job.record() if context.family.item.comes_as_file else None
        return bool(record and is_whole(job, record, remember=True))

    return [
        job.out if has_sound(job) or not job.kept.is_dir() else job.kept
        for job in (*jobs, *(JobFolder(path.parents[1]) for path in keys))
    ]


def score_split(context: JobContext, items: Iterable[Any], decoded: Path, out: Path) -> Scores:
    """The family's scores of the outputs in `decoded`, and then those of `score.metrics`."""
    from seqmill.engine.store.scorer_libraries import libraries_behind
    from seqmill.scoring.own_metrics import OwnMetric

    scores = context.family.score_outputs(
        items, decoded, context.family_settings, context.assets, out
    )
    libraries = libraries_behind(context.family.modules_of("scorer"))
    if (
        getattr(getattr(context.family_settings, "score", None), "normalizer", None)
        in WHISPER_NAMES
    ):
        libraries["whisper-normalizer"] = version("whisper-normalizer")
    for score in scores.values():
        _note_libraries(score, libraries)
    if references := context.settings.get("metrics"):
        outputs, items = read_outputs(decoded), list(items)
        for reference in references:
            if (name := metric_name(reference)) in scores:
                raise UserError(f"`score.metrics`: there is already a score called `{name}`")
            scores[name] = OwnMetric(reference).with_interval(outputs, items)
            _note_libraries(scores[name], libraries_behind([reference.partition(":")[0]]))
    return scores


def _note_libraries(score: dict[str, Any], libraries: dict[str, str]) -> None:
    """`seqmill compare` refuses scores that differ in these, as it does for signatures."""
    if libraries:
        score["libraries"] = libraries


STEP = Score()
