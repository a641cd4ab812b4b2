"""The jobs of `decode.rescore`. They follow the first pass, whose jobs know nothing of it."""

from seqmill.data.mixture import role_of
from seqmill.data.part import Preparation, reference_to
from seqmill.data.pretrained.settings import taking_pretrained
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.steps.decode import Decode
from seqmill.engine.store.job import Job
from seqmill.engine.trained.folder import RESCORER, RESCORING
from seqmill.own_code import module_of
from seqmill.settings import Settings
from seqmill.tasks.outputs import FIRST_PASS
from seqmill.tasks.rescoring import RescoringJob, tune_rescoring, write_rescored

WITHOUT_DEV = "`decode.rescore` tunes its weight on it. Add it, or set `decode.rescore_weight`."


def plan_rescored(pipeline: Pipeline, first_pass: Job, subject: str) -> Job:
    """The outputs of a first pass, chosen anew with what the experiment's model folder holds."""
    parts = pipeline.model.inputs
    inputs = {
        "parsed.items": first_pass.inputs["parsed"],
        FIRST_PASS: first_pass,
        "scores": _plan_scores(pipeline, first_pass, parts[RESCORER], subject),
        RESCORING: parts[RESCORING],
    }
    choosing = Preparation("rescored", write_rescored, Settings())
    return pipeline.graph.prepared(choosing, inputs, pipeline.variant.family, f"rescore {subject}")


def plan_rescorer(pipeline: Pipeline, first_model: Job) -> dict[str, Job]:
    """The language model and its weights, which a model folder needs beside `first_model`."""
    variant, keys = pipeline.variant, pipeline.variant.rescoring
    rescorer = pipeline.preparation_job(RESCORER, taking_pretrained("rescoring", keys.rescore), {})
    if keys.rescore_weight is not None:
        job, inputs = RescoringJob(given=(keys.rescore_weight, keys.rescore_bonus)), {}
    else:
        task = variant.family.task
        sections = {
            key: getattr(variant.settings, key, usual).model_dump(
                mode="json", include=set(type(usual).model_fields), exclude_defaults=True
            )
            for key, usual in task.sections.items()
        }
        job = RescoringJob(task=reference_to(task), sections=sections)
        inputs = pipeline.jobs_as("parsed.dev", "parsed.dev", WITHOUT_DEV)
        for place, dev in enumerate(variant.corpus.parts_of("dev")):
            inputs[role_of(FIRST_PASS, place)] = first_pass = pipeline.search(dev, first_model)
            scores = _plan_scores(pipeline, first_pass, rescorer, f"{variant.name} {dev}")
            inputs[role_of("scores", place)] = scores
    tuning = Preparation("rescoring-weights", tune_rescoring, job)
    return {RESCORER: rescorer, RESCORING: pipeline.preparation_job(RESCORING, tuning, inputs)}


def _plan_scores(pipeline: Pipeline, first_pass: Job, rescorer: Job, subject: str) -> Job:
    """A job of the step `decode`, for that step's GPUs and shards."""
    job = Job(
        Decode.name,
        versions={},
        settings={"family": pipeline.variant.family.name, "sections": {}},
        inputs={"parsed": first_pass.inputs["parsed"], FIRST_PASS: first_pass, RESCORER: rescorer},
        label=f"decode {subject} with its rescorer",
        modules=(module_of(Decode.rescoring), *pipeline.variant.family.own_modules()),
    )
    return pipeline.graph.add(job)
