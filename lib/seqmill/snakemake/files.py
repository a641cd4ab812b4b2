"""The files under `results/experiments/` and `results/steps/`, as Snakemake targets and inputs."""

import os
from dataclasses import dataclass
from pathlib import Path

from seqmill.engine.plan.config.variant import BEST
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.folder import SCORES_FILE
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job
from seqmill.errors import UserError, did_you_mean
from seqmill.results.links import link_targets
from seqmill.results.links.names import Names


@dataclass(frozen=True)
class ResultFile:
    """A path that names a result of this config, such as `results/experiments/base/test.hyp`."""

    owner: str
    """The variant or step."""
    is_step: bool
    link: Path
    """The link itself, or the variant's folder if the path names all of that."""
    name: str
    """The link's name in the variant's folder."""
    within: str
    """The rest of the path, if the link leads to a folder."""

    @classmethod
    def at(cls, path: str, plan: Plan, names: Names) -> "ResultFile | None":
        results = os.path.abspath(plan.results) + os.sep  # noqa: PTH100 (It must follow no link.)
        if not (whole := os.path.abspath(path)).startswith(results):  # noqa: PTH100
            return None
        kind, *parts = whole.removeprefix(results).split(os.sep)  # noqa: PTH206
        if not parts or kind not in ("steps", "experiments"):
            return None
        first, tilde, config_id = parts[0].partition("~")
        claim = f"steps/{first}" if kind == "steps" else first
        if tilde + config_id != names.suffix_of(claim):
            if tilde:
                return None
            raise UserError(
                f"{path} is not this command's, because {names.displaced[claim]}. Ask for "
                f"{plan.results.joinpath(kind, first + names.suffix_of(claim), *parts[1:])}."
            )
        if kind == "steps":
            link = plan.results / kind / parts[0]
            return (
                cls(first, True, link, "", "/".join(parts[1:]))
                if first in plan.config.steps
                else None
            )
        for length in (2, 1):
            owner, (name, *within) = "/".join([first, *parts[1:length]]), parts[length:] or [""]
            is_variant = length == 1 or "=" in owner or owner.endswith(f"/{BEST}")
            if owner in plan.by_name or (first in plan.undecided and is_variant):
                link = plan.results.joinpath(kind, *parts[:length], name)
                return cls(owner, False, link, name, "/".join(within))
        return None

    @property
    def path(self) -> Path:
        return self.link / self.within

    def is_undecided(self, plan: Plan) -> bool:
        return self.owner.partition("/")[0] in plan.undecided

    def known_makers(self, plan: Plan, store: Freshness) -> list[Job]:
        """The jobs that are sure to write it. Empty if that is known only once they have run."""
        if self.is_step:
            return [plan.steps[self.owner]]
        pipeline = plan.by_name[self.owner]
        if not self.name:
            return plan.jobs_of([self.owner]) or pipeline.results
        if self.name == SCORES_FILE:
            return list(pipeline.scored.values())
        for job, results in pipeline.result_of.items():
            for step, split in results:
                names = [name.format(split=split) for name in step.always_links]
                if record := store.record(job.address):
                    names += step.links(store.folder(job.address), record, split)
                if self.name in names:
                    return [job]
        return []

    def makers(self, plan: Plan, store: Freshness) -> list[Job]:
        """The jobs that write it, or else those of its split that may."""
        if self.is_undecided(plan):
            return []
        return self.known_makers(plan, store) or [
            job
            for job, results in plan.by_name[self.owner].result_of.items()
            if not store.is_fresh(job.address)
            and any(self.name.startswith(f"{split}.") for _, split in results if split)
        ]

    def is_up_to_date(self, plan: Plan, store: Freshness) -> bool:
        """Whether the link leads where this config wants it to."""
        if self.is_step:
            target = store.folder(plan.steps[self.owner].address).out
        else:
            target = link_targets(plan.by_name[self.owner], store).get(self.name, self.link)
        return self.path.exists() and self.link.resolve() == target.resolve()

    def explain_absence(self, plan: Plan, store: Freshness) -> str:
        """Why it is not there, although its jobs have finished."""
        if self.is_step:
            record = store.record(plan.steps[self.owner].address)
            names = list(record.wrote) if record else []
            wanted, maker = self.within, f"the step `{self.owner}`"
        else:
            names = [SCORES_FILE, *link_targets(plan.by_name[self.owner], store)]
            wanted = f"{self.name}/{self.within}".rstrip("/")
            maker = f"the experiment `{self.owner}`"
        return f"{maker} writes no `{wanted}`. {did_you_mean(wanted, names[:100])}"
