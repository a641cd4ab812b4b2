"""The job that trains a model, from new weights or from another model's."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

from seqmill.engine.plan.config.mixtures import mixing_of
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.jobs.retuning import untuned
from seqmill.engine.steps.train import SELECTION_ROLE, Train
from seqmill.engine.store.job import Job
from seqmill.engine.trained.folder import WEIGHTS_FILE, ModelFolder
from seqmill.errors import UserError
from seqmill.families.family import network_settings
from seqmill.own_code import module_of
from seqmill.settings import File
from seqmill.training.trials import TRIAL_ROLE


def plan_training(pipeline: Pipeline, split: str) -> Job:
    variant, origin = pipeline.variant, pipeline.origin
    inputs = pipeline.inputs_of("train") if variant.settings.train.epochs else {}
    files: dict[str, Any] = {}
    if origin and origin.variant.trains:
        origin.check_has_model()
    if origin and variant.settings.train.continue_from:
        if origin.inputs_of("train") != inputs:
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
    if inputs and (mixing := mixing_of(variant.mix, variant.corpus)):
        more["mix"] = mixing
    job = _as_trial_or_not(pipeline, *pipeline.draft("train", split, inputs, more, files, modules))
    if variant.corpus.members:
        owners = {n: map(variant.corpus.owner_of, variant.corpus.parts_of(n)) for n in Train.reads}
        job.options["corpora"] = {n: [each.name for each, _ in owners[n]] for n in owners}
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


def _as_trial_or_not(pipeline: Pipeline, job: Job, files: dict[str, Any]) -> Job:
    """A trial may end early, so its job is not that of an experiment with the same settings. But
    if it did not, an experiment that has those settings from its study takes its training."""
    if pipeline.suggestion or (trials := list(pipeline.earlier_trials())):
        pipeline.training_key = replace(job).first_hash + repr(sorted(files.items()))
    if pipeline.suggestion:
        job.inputs[TRIAL_ROLE] = pipeline.suggestion
        job.settings["prune"] = bool((keys := pipeline.variant.keys.trials) and keys.prune)
        job.options["is_trial"] = True
    else:
        for trial in trials:
            if trial.has_model and trial.training_key == pipeline.training_key:
                return trial.weights
    return pipeline.graph.add(job, files)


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
    inputs |= pipeline.jobs_as("parsed.dev", "parsed.dev")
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
