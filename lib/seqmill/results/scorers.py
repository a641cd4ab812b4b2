"""How a score was made. Two scores are compared only if that is the same, whatever the family."""

from collections.abc import Iterable, Mapping
from typing import Any

from seqmill.data.part import reference_to
from seqmill.engine.plan.config.variant import Variant
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import JobSpec, hash_of
from seqmill.families.family import Family
from seqmill.own_code import is_seqmills, metric_name
from seqmill.tasks.registry import task_of

CODE = "code"

Scorer = dict[str, str]
"""The code, the signature and each library's version, as far as the score records them."""


def scoring_job(pipeline: Pipeline, split: str, store: Freshness) -> JobContext:
    job = pipeline.scored[split]
    return JobContext(store.folder(job.address), JobSpec.of(job, {}))


def way_of_scoring(pipeline: Pipeline, split: str, store: Freshness) -> str:
    """A hash of the task, and of the settings with which it scored this split."""
    family, job = pipeline.variant.family, scoring_job(pipeline, split, store)
    task, sections = task_of(family.task, family.item), dict[str, Any]()
    if _scorer_of_family(family) != "seqmill":  # It may read any section that its job gets.
        sections |= pipeline.scored[split].settings["sections"]
    # In full, because a job leaves out its family's defaults, and those differ between families.
    sections |= {name: default.model_dump(mode="json") for name, default in task.sections.items()}
    sections |= job.family_settings.model_dump(mode="json", include=set(task.sections))
    return hash_of([task.name, task.way_of_scoring(sections, job.folder.out)])


def scorer_of(variant: Variant, metric: str, score: Mapping[str, Any]) -> Scorer:
    """An edit to the user's code scores again, so among fresh scores its name identifies it."""
    code = next((each for each in variant.metrics if metric_name(each) == metric), None)
    if "signature" in score:  # Any family may call sacreBLEU, and this says all about it.
        return {CODE: "seqmill", "signature": str(score["signature"])} | score.get("libraries", {})
    return {CODE: code or _scorer_of_family(variant.family), **score.get("libraries", {})}


def _scorer_of_family(family: Family) -> str:
    code = reference_to(type(family).score_outputs)
    if code.endswith(":Family.score_outputs"):
        code = reference_to(family.scorer)
    return "seqmill" if is_seqmills(code.partition(":")[0]) else code


def mixed_scorers(metric: str, scorers: Iterable[tuple[str, Scorer]]) -> str | None:
    """Why these scores cannot be compared, if so. Each comes with the name of its system."""
    first: dict[str, tuple[str, str]] = {}
    for name, scorer in scorers:
        for key, value in scorer.items():
            other_name, other_value = first.setdefault(key, (name, value))
            if value == other_value:
                continue
            if key == CODE:
                return (
                    f"`{metric}` is computed by `{other_value}` for `{other_name}`, and by "
                    f"`{value}` for `{name}`, so the scores cannot be compared. Give both the same "
                    "metric, or give the two metrics different names."
                )
            return (
                f"`{metric}` was computed with {key} {other_value} for `{other_name}`, and with "
                f"{key} {value} for `{name}`, so the scores cannot be compared. `snakemake all -R "
                "score` scores all again with what is installed now, and trains nothing."
            )
    return None
