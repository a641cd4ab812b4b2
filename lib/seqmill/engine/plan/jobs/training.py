"""The job that trains a model, from new weights or from another model's."""

from collections.abc import Iterable
from typing import Any, Literal

from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.jobs.retuning import untuned
from seqmill.engine.steps.train import SELECTION_ROLE, Train
from seqmill.engine.store.job import Job
from seqmill.engine.trained.folder import WEIGHTS_FILE, ModelFolder
from seqmill.errors import UserError
from seqmill.families.family import network_settings
from seqmill.own_code import module_of
from seqmill.settings import File


def plan_training(pipeline: Pipeline, split: str) -> Job:
    variant, origin = pipeline.variant, pipeline.origin
    inputs = pipeline.inputs_of("train") if variant.settings.train.epochs else {}
    files: dict[str, Any] = {}
    if origin and variant.settings.train.continue_from:
        if any(origin.weights.inputs[role] is not job for role, job in inputs.items()):
            raise UserError(
                f"`train.continue_from` needs the train and dev data of "
                f"`{origin.variant.name}`. For other data, use `init_from`."
            )
        inputs["continued"] = origin.weights
    elif origin:
        inputs["initial"] = origin.weights if origin.variant.trains else untuned(origin.model)
    elif isinstance(variant.origin, ModelFolder):
        files["initial"] = File(path=str(variant.origin.path / WEIGHTS_FILE))
    more: dict[str, Any] = {"revision": variant.keys.revision} if variant.keys.revision else {}
    family, select_by = variant.family, variant.settings.train.select_by
    modules: list[str] = []
    if variant.decodes_dev:
        more["selection"], modules = _plan_selection(pipeline, inputs, files)
    elif not family.is_lower_better(select_by) and not select_by.endswith("accuracy"):
        # Release 0.1.0 kept the epoch with the lowest value here. This key keeps its results
        # from being reused.
        more["higher_is_better"] = True
    job = pipeline.family_job("train", split, inputs, more, files, modules)
    if origin and "continued" in inputs:
        before, now = (
            network_settings(each.settings, family.step_sections["package"])
            for each in (origin.variant, variant)
        )
        job.options["changes_network"] = before != now
    save_epochs(job, variant.settings.train.save_epochs)
    if variant.settings.train.may_diverge:  # Of several experiments that share it, any may ask.
        job.options["may_diverge"] = True
    return job


def save_epochs(training: Job, epochs: Literal["all"] | Iterable[int]) -> None:
    """Add epochs whose weights the training must save. Several experiments may share a training,
    and it saves what any of them asks for."""
    before = training.options.get("save_epochs", [])
    training.options["save_epochs"] = (
        "all" if "all" in (before, epochs) else sorted({*before, *epochs})
    )
    # The earlier epochs belong to the training that this one continues.
    if continued := training.inputs.get("continued"):
        save_epochs(continued, training.options["save_epochs"])


def _plan_selection(
    pipeline: Pipeline, inputs: dict[str, Job], files: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Add the inputs and files with which dev is decoded and scored during training. Returns the
    settings and the modules of that work."""
    variant, family = pipeline.variant, pipeline.variant.family
    inputs["parsed.dev"] = pipeline.job("parsed.dev")
    for name in family.assets_for_selection(variant.settings):
        inputs[SELECTION_ROLE + name] = pipeline.prepared(name)
    metric, trained_with = variant.selection_metric, family.step_sections["train"]
    sections = (
        *family.step_sections["package"],
        *(() if metric else family.step_sections["score"]),
    )
    plain, _, more_files = pipeline.graph.for_job(
        variant.settings, tuple(section for section in sections if section not in trained_with)
    )
    files |= more_files
    # `13a` used to be the name of `auto`. Hashing it would retrain those who wrote it then.
    if plain.get("score", {}).get("tokenize") == "13a":
        del plain["score"]["tokenize"]
        plain = {name: values for name, values in plain.items() if values or name != "score"}
    scoring = [module_of(metric)] if metric else family.modules_of("scorer")
    modules = [module_of(Train.selection), *family.modules_of("search"), *scoring]
    return {"sections": plain, "metric": metric}, modules
