"""Assemble the model folder, from a training or from the entries of an experiment's `models`."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from seqmill.data.part import Preparation
from seqmill.engine.plan.jobs.retuning import UNTUNED, plan_tuning, untuned
from seqmill.engine.steps.prepare import Prepare
from seqmill.engine.steps.step import Step
from seqmill.engine.steps.train import save_epochs
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job
from seqmill.engine.store.record import Record
from seqmill.engine.trained.folder import (
    WEIGHTS_FILE,
    ModelFolder,
    different_vocabularies,
    share_model_folder,
    write_decoding,
    write_model_folder,
)
from seqmill.engine.trained.inheritance import AssetCopy, inheritance_of
from seqmill.errors import UserError
from seqmill.search.tuning import dev_error, read_tuned
from seqmill.settings import File

if TYPE_CHECKING:
    from seqmill.engine.plan.jobs.pipeline import Pipeline

COMBINATION = "seqmill.engine.trained.combination"


class Package(Step):
    name = "package"
    product = "model"
    reads = {"weights": "weights"}
    always_links = ("model",)

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        return [] if pipeline.variant.keys.outputs else [""]

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        if pipeline.variant.keys.outputs:
            raise UserError(f"`{pipeline.variant.name}` has `outputs`, and no model")
        if pipeline.variant.members:
            return self._plan_members(pipeline)
        job = super().plan(pipeline, split)
        job.options["heritage"] = inheritance_of(pipeline.variant.settings, pipeline.vocabulary)
        return job

    def _plan_members(self, pipeline: "Pipeline") -> Job:
        variant = pipeline.variant
        if len(variant.members) == 1 and pipeline.first_model and not variant.members[0].epoch:
            combined = pipeline.first_model.model
            if UNTUNED in combined.inputs:
                return combined
        else:
            combined = self._plan_combination(pipeline)

        def plan(name: str, preparation: Preparation, inputs: dict[str, Job]) -> Job:
            label = f"{name} {variant.name}"
            return Prepare().plan_preparation(
                pipeline.graph, preparation, inputs, variant.family, label
            )

        if not (choices := plan_tuning(pipeline, combined, plan)):
            return combined
        assets = {
            f"{n}:{name}": job for n, jobs in enumerate(choices) for name, job in jobs.items()
        }
        job = Job(
            self.name,
            versions={},
            settings={"family": variant.family.name},
            inputs={UNTUNED: combined, **assets},
            label=f"{self.name} {variant.name} with its tuning",
            modules=tuple(variant.family.own_modules()),
        )
        return pipeline.graph.add(job)

    def _plan_combination(self, pipeline: "Pipeline") -> Job:
        variant = pipeline.variant
        _check_vocabularies(pipeline)
        inputs, files = {}, {}
        for number, member in enumerate(variant.members):
            if isinstance(member.source, ModelFolder):
                files[f"model:{number}"] = File(path=str(member.source.path))
                continue
            source = pipeline.find(member.source.name)
            inputs[f"model:{number}"] = untuned(source.model)
            if member.epoch:
                inputs[f"training:{number}"] = source.weights
                save_epochs(source.weights, [member.epoch])
        settings = {
            "family": variant.family.name,
            "epochs": [member.epoch for member in variant.members],
            "combine": variant.keys.combine,
        }
        job = Job(
            self.name,
            versions={},
            settings=settings,
            inputs=inputs,
            label=f"{self.name} {variant.name}",
            options={"names": [member.name for member in variant.members]},
            modules=(COMBINATION, *variant.family.own_modules()),
        )
        return pipeline.graph.add(job, files)

    def plan_with_decoding(self, pipeline: "Pipeline") -> Job:
        """The model folder for another job to read, which decodes as the experiment does."""
        sections, _, files = pipeline.sections_of("decode")
        if not sections:
            return pipeline.model
        variant = pipeline.variant
        job = Job(
            self.name,
            versions={},
            settings={"family": variant.family.name, "decoding": sections},
            inputs={"model": pipeline.model},
            label=f"{self.name} {variant.name} with its decode settings",
            modules=tuple(variant.family.own_modules()),
        )
        return pipeline.graph.add(job, files)

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        return {"model": folder.out}

    def run(self, context: JobContext) -> None:
        if "combine" in context.settings:
            _combine_members(context)
        elif UNTUNED in context.inputs:
            share_model_folder(context.inputs[UNTUNED], context.out, _best_assets(context))
        elif "decoding" in context.settings:
            share_model_folder(context.inputs["model"], context.out, {})
            write_decoding(context.out, context.family, context.settings["decoding"])
        else:
            _package_training(context)


def _package_training(context: JobContext) -> None:
    weights, inheritance = (
        context.inputs["weights"] / WEIGHTS_FILE,
        context.spec.options["heritage"],
    )
    # What a built-in family needs of its own files is among its assets.
    is_own = bool(context.family.own_modules())
    files = {role: path for role, path in context.files.items() if is_own or ".params." in role}
    write_model_folder(
        context.out,
        context.family,
        context.family_settings,
        weights,
        context.assets,
        inheritance,
        files,
    )


def _best_assets(context: JobContext) -> dict[str, Path]:
    choices: dict[str, dict[str, Path]] = defaultdict(dict)
    for role, folder in context.inputs.items():
        number, _, name = role.partition(":")
        if role != UNTUNED:
            choices[number][name] = folder

    def rank(assets: dict[str, Path]) -> tuple[float, list[str]]:
        # A tie is decided by the content, so that the order of `models` does not matter.
        records = (JobFolder(folder.parent).record() for folder in assets.values())
        return dev_error(tuned) if (
            tuned := context.family.method.weights and read_tuned(assets)
        ) else 0.0, sorted(each.digest for each in records if each)

    return min(choices.values(), key=rank)


def _check_vocabularies(pipeline: "Pipeline") -> None:
    """Refuse members whose vocabularies are known to differ."""
    first, *others = pipeline.variant.members
    wanted = _vocabulary_of(pipeline, first.source)
    for member in others:
        found = _vocabulary_of(pipeline, member.source)
        for name in {**wanted, **found}:
            if not _may_be_equal(pipeline, wanted.get(name), found.get(name)):
                raise UserError(different_vocabularies(first.name, member.name, name))


def _vocabulary_of(pipeline: "Pipeline", source: Any) -> Mapping[str, Job | Path]:
    """The job that learns each part of a member's vocabulary, or the folder that holds it."""
    if isinstance(source, ModelFolder):
        return {name: source.assets[name] for name in source.inheritance["vocabulary"]}
    member = pipeline.find(source.name)
    return {
        name: each.settings.folder.local
        if isinstance(each.settings, AssetCopy)
        else member.prepared(name)
        for name, each in member.vocabulary.items()
    }


def _may_be_equal(pipeline: "Pipeline", one: Job | Path | None, other: Job | Path | None) -> bool:
    if one is None or other is None or one == other:
        return one == other
    digests = pipeline.graph.local_files.digests
    store = Freshness(digests.results)
    unfinished = [e for e in (one, other) if isinstance(e, Job) and not store.is_fresh(e.address)]
    # The vocabularies cannot be compared yet. Two different jobs are assumed to differ. A job and a
    # model folder are compared later, when the package job runs.
    if unfinished:
        return isinstance(one, Path) or isinstance(other, Path)
    folders = (store.folder(e.address).out if isinstance(e, Job) else e for e in (one, other))
    return len(set(map(digests.of, folders))) == 1


def _combine_members(context: JobContext) -> None:
    members = []
    for number, name in enumerate(context.spec.options["names"]):
        role = f"model:{number}"
        folder = context.inputs.get(role) or Path(context.spec.files[role]["path"])
        training = context.inputs.get(f"training:{number}")
        members.append(
            (name, ModelFolder.open(folder), training, context.settings["epochs"][number])
        )
    # Imported by name, so that an ordinary package job neither loads torch nor counts this module
    # as its code.
    combine = resolve_name(f"{COMBINATION}:combine_models")
    combine(members, context.settings["combine"] == "weights", context.work, context.out)


STEP = Package()
