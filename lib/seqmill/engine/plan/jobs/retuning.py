"""Tuning on dev for an earlier epoch, an average, an ensemble, or a model with another decoder.

One package job combines the weights. The preparations that read weights then run on that folder,
and a second package job puts their results into it.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from seqmill.data.part import Preparation, needs_weights
from seqmill.engine.plan.config.variant import Member, Variant
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.steps.package import FIRST_MODEL, UNTUNED
from seqmill.engine.store.job import Job
from seqmill.engine.trained.folder import MEMBERS, ModelFolder
from seqmill.engine.trained.inheritance import asset_copy
from seqmill.errors import UserError
from seqmill.search.tuning import read_tuned
from seqmill.settings import checked


def untuned(model: Job) -> Job:
    """The package job that made this model's weights. Jobs that need no more than those read it,
    so that tuning is not in their hashes."""
    return unrescored(model).inputs.get(UNTUNED, unrescored(model))


def unrescored(model: Job) -> Job:
    """The package job with which the first pass decodes."""
    return model.inputs.get(FIRST_MODEL, model)


def tuning_decode(variant: Variant) -> dict[str, Any]:
    """The `decode` settings for which an experiment with `models` needs them tuned. Empty if a
    tuning serves any."""
    method, first = variant.family.method, next(_trained_behind(variant.members[0]))
    has_none = isinstance(first.source, ModelFolder) and "language-model" not in first.source.assets
    if not method.weights or has_none:
        return {}
    return method.tuning_decode(_with_decode_of(variant, first.settings)) or {}


def _with_decode_of(variant: Variant, settings: Any) -> Any:
    return settings.model_copy(update={"decode": dict(variant.settings)["decode"]})


def _is_tuned_for(decode: dict[str, Any], source: Variant | ModelFolder) -> bool:
    if not decode:
        return True
    if isinstance(source, ModelFolder):
        return decode.items() <= read_tuned(source.assets).items()
    return decode == source.family.method.tuning_decode(source.settings)


def plan_tuning(pipeline: Pipeline, combined: Job) -> list[dict[str, Job]]:
    """The jobs of the assets with which the combined model may decode: one set for each different
    language model among its members, for example. Empty if there is nothing to tune."""
    variant = pipeline.variant
    members = [each for member in variant.members for each in _trained_behind(member)]
    decode, is_as_trained = tuning_decode(variant), len(members) == 1 and not members[0].epoch
    if is_as_trained and _is_tuned_for(decode, members[0].source):
        return []
    if not variant.family.method.uses_tuning(variant.settings):
        return []
    if variant.is_ensemble and (copies := _copies_of_tuned_ensemble(members, decode)):
        return [{name: pipeline.preparation_job(name, copy, {}) for name, copy in copies.items()}]
    found: list[dict[str, Job]] = []
    for member in members:
        assets = _plan_assets(pipeline, member.source, members, combined)
        found += [assets] if assets and assets not in found else []
    return found


def _trained_behind(member: Member) -> Iterator[Member]:
    """The member, or those of the experiment with `models` that it names."""
    if not member.source.members or isinstance(member.source, ModelFolder):
        yield member
    else:
        yield from (each for inner in member.source.members for each in _trained_behind(inner))


def _copies_of_tuned_ensemble(
    members: list[Member], decode: dict[str, Any]
) -> dict[str, Preparation]:
    """If the members are those of one ensemble's folder, the assets that were tuned for it."""
    first = members[0].source
    if not isinstance(first, ModelFolder) or first.path.parent.name != MEMBERS:
        return {}
    if not (first.path.parents[1] / "model.json").exists():
        return {}
    whole = ModelFolder.open(first.path.parents[1])
    if [each.path for each in whole.members] != [getattr(m.source, "path", None) for m in members]:
        return {}
    if not _is_tuned_for(decode, whole):
        return {}
    own = [name for name, folder in whole.assets.items() if folder.parent == whole.path]
    return {name: asset_copy(whole, name, ("package",)) for name in own}


def _plan_assets(
    pipeline: Pipeline, source: Any, members: list[Member], combined: Job
) -> dict[str, Job]:
    """One member's assets for decoding, with those that read weights planned for `combined`."""
    family, is_folder = pipeline.variant.family, isinstance(source, ModelFolder)
    owner = pipeline if is_folder else pipeline.find(source.name)
    if is_folder:
        settings = checked(family.settings, source.inheritance["sections"] | source.sections)
        preparations = family.preparations(settings)
        held = set(source.assets)
    else:
        settings, preparations = source.settings, owner.preparations
        held = set(preparations)
    if "language-model" in held and tuning_decode(pipeline.variant):
        tuning = family.preparations(_with_decode_of(pipeline.variant, settings))["tuning"]
        preparations, held = preparations | {"tuning": tuning}, held | {"tuning"}

    @cache
    def job(name: str) -> Job:
        if name == "weights":
            return combined
        preparation = preparations[name]
        if needs_weights(name, preparations) or (is_folder and name not in source.assets):
            inputs: dict[str, Job] = {}
            for role in preparation.reads:
                if role == "weights" or role in preparations:
                    inputs[role] = job(role)
                else:
                    reader = _with_dev(pipeline, members) if role.endswith(".dev") else owner
                    inputs |= reader.jobs_as(role, role)
            return pipeline.preparation_job(name, preparation, inputs)
        if is_folder:
            return pipeline.preparation_job(name, asset_copy(source, name, preparation.serves), {})
        return owner.prepared(name)

    packaged = [
        name
        for name, each in preparations.items()
        if "package" in each.serves and not each.is_vocabulary and name in held
    ]
    is_tuned = any(needs_weights(name, preparations) for name in packaged)
    return {name: job(name) for name in packaged} if is_tuned else {}


def _with_dev(pipeline: Pipeline, members: list[Member]) -> Pipeline:
    """The dev set on which the members were tuned, or the experiment's own if theirs differ."""
    sources = (member.source for member in members)
    theirs = [pipeline.find(each.name) for each in sources if not isinstance(each, ModelFolder)]
    if len({tuple(each.jobs_as("dev", "parsed.dev").values()) for each in theirs}) == 1:
        return theirs[0]
    if not pipeline.variant.corpus.parts_of("dev"):
        raise UserError(
            "`models`: the weights of the search must be tuned for the combined model, but the "
            f"corpus `{pipeline.variant.corpus.name}` has no split `dev`. Add one, or set those "
            "weights in `decode`."
        )
    return pipeline
