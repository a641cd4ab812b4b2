"""The jobs that make a model folder, from a training or from an experiment's `models`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqmill.engine.plan.config.variant import Variant
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.jobs.rescoring import plan_rescorer
from seqmill.engine.plan.jobs.retuning import plan_tuning, tuning_decode, unrescored, untuned
from seqmill.engine.plan.jobs.training import save_epochs
from seqmill.engine.steps.package import FIRST_MODEL, UNTUNED, Package
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job
from seqmill.engine.trained.folder import ModelFolder, different_vocabularies
from seqmill.engine.trained.inheritance import AssetCopy, inheritance_of
from seqmill.errors import UserError
from seqmill.own_code import module_of
from seqmill.settings import File


def plan_package(pipeline: Pipeline, split: str) -> Job:
    model = _plan_first_model(pipeline)
    if not pipeline.variant.rescoring.rescore:
        return model
    inputs = {FIRST_MODEL: model, **plan_rescorer(pipeline, model)}
    return pipeline.graph.add(_job(pipeline.variant, inputs, " with its rescorer"))


def _plan_first_model(pipeline: Pipeline) -> Job:
    variant = pipeline.variant
    pipeline.check_has_model()
    if not variant.members:
        job = pipeline.family_job("package", "")
        job.options["heritage"] = inheritance_of(variant.settings, pipeline.vocabulary)
        return job
    if len(variant.members) == 1 and pipeline.first_model and not variant.members[0].epoch:
        combined = unrescored(pipeline.first_model.model)
        if UNTUNED in combined.inputs and not tuning_decode(variant):
            return combined
        combined = untuned(combined)
    else:
        combined = _plan_combination(pipeline)
    if not (choices := plan_tuning(pipeline, combined)):
        return combined
    assets = {f"{n}:{name}": job for n, jobs in enumerate(choices) for name, job in jobs.items()}
    return pipeline.graph.add(_job(variant, {UNTUNED: combined, **assets}, " with its tuning"))


def plan_with_decoding(pipeline: Pipeline) -> Job:
    """The model folder for another job to read, which decodes as the experiment does."""
    sections, _, files = pipeline.sections_of("decode")
    if not sections:
        return pipeline.model
    inputs = {"model": pipeline.model}
    job = _job(pipeline.variant, inputs, " with its decode settings", decoding=sections)
    return pipeline.graph.add(job, files)


def _plan_combination(pipeline: Pipeline) -> Job:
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
    epochs = [member.epoch for member in variant.members]
    job = _job(variant, inputs, "", epochs=epochs, combine=variant.keys.combine)
    job.options["names"] = [member.name for member in variant.members]
    job.modules += (module_of(Package.combination),)
    return pipeline.graph.add(job, files)


def _job(variant: Variant, inputs: dict[str, Job], remark: str, **settings: Any) -> Job:
    """A job that makes one model folder from others."""
    family, label = variant.family, f"package {variant.name}{remark}"
    settings = {"family": family.name, **settings}
    return Job("package", {}, settings, inputs, label=label, modules=tuple(family.own_modules()))


def _check_vocabularies(pipeline: Pipeline) -> None:
    """Refuse members whose vocabularies are known to differ."""
    first, *others = pipeline.variant.members
    wanted = _vocabulary_of(pipeline, first.source)
    variant = pipeline.variant
    exempt = () if variant.keys.combine == "weights" else variant.family.compared_by_search
    for member in others:
        found = _vocabulary_of(pipeline, member.source)
        for name in {**wanted, **found}:
            pair = wanted.get(name), found.get(name)
            if name not in exempt and not _may_be_equal(pipeline, *pair):
                raise UserError(different_vocabularies(first.name, member.name, name))


def _vocabulary_of(pipeline: Pipeline, source: Any) -> Mapping[str, Job | Path]:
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


def _may_be_equal(pipeline: Pipeline, one: Job | Path | None, other: Job | Path | None) -> bool:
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
