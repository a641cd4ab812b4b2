"""The jobs that decode a split and score it."""

from typing import Any

from seqmill.data.part import Preparation
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.jobs.rescoring import plan_rescored
from seqmill.engine.plan.jobs.retuning import unrescored
from seqmill.engine.steps.score import TRAINED_ON
from seqmill.engine.store.code.fingerprints import hash_of_own_code
from seqmill.engine.store.integrity import KEPT_FILES
from seqmill.engine.store.job import Job
from seqmill.engine.store.lineage import lineage_of
from seqmill.errors import UserError
from seqmill.own_code import module_of
from seqmill.settings import File, Settings
from seqmill.tasks.cascade import gather_outputs, transcripts_as_sources
from seqmill.tasks.given_outputs import OutputsJob, take_outputs


def plan_decoding(pipeline: Pipeline, split: str) -> Job:
    variant = pipeline.variant
    if variant.keys.outputs:
        if split not in variant.keys.outputs:
            raise UserError(f"`{variant.name}` has no `outputs` for the split `{split}`")
        # A preparation, because copying given outputs needs neither a model nor a GPU.
        given = OutputsJob(file=variant.keys.outputs[split], split=split)
        inputs = {"parsed.items": pipeline.job(f"parsed.{split}")}
        preparation = Preparation("outputs", take_outputs, given)
        return pipeline.graph.prepared(
            preparation, inputs, variant.family, f"outputs {variant.name} {split}"
        )
    return _plan_cascade(pipeline, split) if variant.stages else _plan_search(pipeline, split)


def _plan_search(
    pipeline: Pipeline, split: str, inputs: dict[str, Job] | None = None, subject: str = ""
) -> Job:
    job = pipeline.search(split, unrescored(pipeline.model), inputs, subject)
    if not pipeline.variant.rescoring.rescore:
        return job
    return plan_rescored(pipeline, job, subject or f"{pipeline.variant.name} {split}")


def _plan_cascade(pipeline: Pipeline, split: str) -> Job:
    """Each stage runs its usual jobs, so the recogniser's are those that it has for itself."""
    variant, (recognizer, translator) = pipeline.variant, pipeline.stages
    speech, subject = pipeline.job(f"parsed.{split}"), f"{variant.name} {split}"

    def decoded_by(stage: Pipeline, parsed: Job) -> Job:
        if split in stage.variant.corpus.splits and stage.job(f"parsed.{split}") is parsed:
            return stage.job(f"decoded.{split}")
        if not stage.variant.has_model:
            raise UserError(
                f"`cascade`: `{stage.variant.name}` has no `outputs` for this `{split}`"
            )
        of_stage = f"{subject} by {stage.variant.name}"
        encoded = stage.encoding(parsed, split, of_stage)
        return _plan_search(stage, split, {"parsed": parsed, "encoded": encoded}, of_stage)

    def prepared(kind: str, function: Any, inputs: dict[str, Job]) -> Job:
        preparation = Preparation(kind, function, Settings())
        return pipeline.graph.prepared(preparation, inputs, variant.family, f"{kind} {subject}")

    stages = {"recognised": decoded_by(recognizer, speech)}
    sources = prepared("sources", transcripts_as_sources, dict(stages))
    stages["translated"] = decoded_by(translator, sources)
    return prepared("cascade", gather_outputs, {"parsed.items": speech, **stages})


def plan_scoring(pipeline: Pipeline, split: str) -> Job:
    inputs, metrics = pipeline.inputs_of("score", split), pipeline.variant.metrics
    if training_data := pipeline.training_data:
        inputs[TRAINED_ON] = training_data
    files, is_complete = _add_ancestors_data(pipeline, inputs)
    trained_on = tuple(role for role in inputs if role.startswith(TRAINED_ON))
    more: dict[str, Any] = {}
    if not is_complete and (files or trained_on):
        more["some_training_data_is_unknown"] = True
    modules = list(map(module_of, metrics))
    if metrics:  # Scoring is cheap, so a metric's code is hashed: an edit scores again.
        more |= {"metrics": list(metrics), "code": hash_of_own_code(modules)}
    job = pipeline.family_job("score", split, inputs, more, files, modules)
    job.kept_only = trained_on  # The overlap can do with the hashes of the training items.
    return job


def _add_ancestors_data(pipeline: Pipeline, inputs: dict[str, Job]) -> tuple[dict[str, File], bool]:
    """Add all else that the model was trained on to `inputs`. Returns the data that only a store
    knows of, as for a model folder, and whether there is no more."""
    # Of a cascade, only the recogniser can have been trained on the recordings.
    decoded = inputs["decoded"].inputs["recognised"] if pipeline.stages else inputs["decoded"]
    lineage = lineage_of(decoded, pipeline.graph.local_files.digests)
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
