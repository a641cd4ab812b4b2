"""What a step of the pipeline is, and what its `run` is given. The steps are in `steps/`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import Job, JobSpec
from seqmill.engine.store.record import Record

if TYPE_CHECKING:
    from seqmill.engine.plan.jobs.pipeline import Pipeline


class Step(ABC):
    """One kind of job: what it reads, which resources it needs, and how it runs.

    Planning imports every step, so import torch and other heavy libraries inside `run`.
    """

    name: ClassVar[str]
    """The step's name, which is also that of its rule and of its folder in the store."""
    version: ClassVar[int] = 1
    """Raise it when a code change makes the same settings and inputs give a different result."""

    product: ClassVar[str | None] = None
    """The name by which other steps read its jobs, as in `decoded` or `decoded.<split>`."""
    reads: ClassVar[dict[str, str]] = {}
    """The jobs that it reads, by role, as in `{"parsed": "parsed.{split}"}`."""
    kept_only: ClassVar[tuple[str, ...]] = ()
    """The roles from which it reads only `kept/`, the small files that survive a purge of
    scratch."""
    family_parts: ClassVar[tuple[str, ...]] = ()
    """The family's parts that it runs. An edit to their code runs the job again."""
    always_links: ClassVar[tuple[str, ...]] = ()
    """The names from `links` that are known before the job has run, as in `("{split}.hyp",)`."""

    bulky: ClassVar[bool] = False
    """Whether the result is large and can be rebuilt exactly, so that it may go on scratch storage
    and be purged."""
    resumes: ClassVar[bool] = False
    """Whether a retry resumes from what the last attempt left in `work/`."""
    resumes_under_other_code: ClassVar[bool] = True
    """Whether it also resumes after an upgrade, or after an edit that the user has accepted."""
    reusable: ClassVar[bool] = True
    """Whether a job may reuse the result of another job with the same settings and input data."""

    shardable: ClassVar[bool] = False
    """Whether `run` can do only the part that `context.shard` names, for `merge` to join later."""

    is_light: ClassVar[bool] = False
    """Whether its run time is proportional to its input, so that small jobs can skip the queue."""
    gpu: ClassVar[bool] = False
    """Whether it asks for a GPU by default."""
    distributed: ClassVar[bool] = False
    """Whether it can use several processes and many cores. Each process calls `run`."""
    memory_mb: ClassVar[int] = 4096
    """The memory that it requests on a cluster by default."""

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        """The splits for which this step's job is one of an experiment's results, or `[""]` for one
        job that belongs to no split. Other jobs run only if a result depends on them."""
        return []

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        """This step's job for one variant of an experiment."""
        inputs = {role: pipeline.job(name.format(split=split)) for role, name in self.reads.items()}
        return pipeline.family_job(self, self.subject(pipeline, split), inputs)

    def subject(self, pipeline: "Pipeline", split: str) -> str:
        """The text after the step's name in a job's label, such as `base test` in `decode base
        test`."""
        return f"{pipeline.variant.name} {split}".rstrip()

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        """The links to create in `results/experiments/<name>/` for a finished job, by file name."""
        prefix = f"{split}." if split else ""
        return {prefix + name: folder.out / name for name in record.wrote}

    @classmethod
    def working_methods(cls) -> list[Callable[..., Any]]:
        """The methods whose imports a job checks before it starts."""
        return [cls.run]

    def can_reuse(self, spec: JobSpec) -> bool:
        return self.reusable and not (
            spec.options.get("names_own_address") or "shard" in spec.settings
        )

    @abstractmethod
    def run(self, context: JobContext) -> None:
        """Write the result into `context.out`."""

    def most_shards(self, job: Job) -> float:
        """The largest number of shards into which this job can be split."""
        return math.inf if self.shardable else 1

    def merge(self, context: JobContext, shards: list[Path]) -> None:
        """Write what `run` would have written, given the `out/` of each shard in order."""
        raise NotImplementedError
