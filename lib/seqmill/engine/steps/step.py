"""What a step of the pipeline is. `plan/jobs/` makes its jobs, and this folder runs them."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Literal

from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import Job, JobSpec
from seqmill.engine.store.record import Record

Occasion = Literal["training", "model", "decoded split", "scored split"]


class Step(ABC):
    """One kind of job: what it reads, which resources it needs, and how it runs.

    A job's code is its step's module, with all that this imports, and its `family_parts`. Code that
    only some jobs run is named as `module:name`, and planning adds it to those. Planning imports
    every step, so import torch and other heavy libraries inside `run`.
    """

    name: ClassVar[str]
    """The step's name, which is also that of its rule and of its folder in the store."""
    version: ClassVar[int] = 1
    """Raise it when a code change makes the same settings and inputs give a different result."""

    product: ClassVar[str | None] = None
    """The name by which other steps read its jobs, as in `decoded` or `decoded.<split>`."""
    reads: ClassVar[dict[str, str]] = {}
    """The jobs that it reads, by role, as in `{"parsed": "parsed.{split}"}`."""
    one_result_per: ClassVar[Occasion | None] = None
    """Which of its jobs are results of an experiment. Others run only if a result needs them."""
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
    """Whether `run` can do only the part that `job.shard` names, for `merge` to join later."""

    is_light: ClassVar[bool] = False
    """Whether its run time is proportional to its input, so that small jobs can skip the queue."""
    gpu: ClassVar[bool] = False
    """Whether it asks for a GPU by default."""
    distributed: ClassVar[bool] = False
    """Whether it can use several processes and many cores. Each process calls `run`."""
    memory_mb: ClassVar[int] = 4096
    """The memory that it requests on a cluster by default."""

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        """The links to create in `results/experiments/<name>/` for a finished job, by file name."""
        prefix = f"{split}." if split else ""
        return {prefix + name: folder.out / name for name in record.wrote}

    def can_reuse(self, spec: JobSpec) -> bool:
        return self.reusable and not (
            spec.options.get("names_own_address") or "shard" in spec.settings
        )

    @abstractmethod
    def run(self, job: JobContext) -> None:
        """Write the result into `job.out`."""

    def most_shards(self, job: Job) -> float:
        """The largest number of shards into which this job can be split."""
        return math.inf if self.shardable else 1

    def merge(self, job: JobContext, shards: list[Path]) -> None:
        """Write what `run` would have written, given the `out/` of each shard in order."""
        raise NotImplementedError
