"""What a step of the pipeline is, and what its `run` is given. The steps are in `steps/`."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from seqmill.data.part import Assets
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.integrity import stray_files
from seqmill.engine.store.job import Job, JobSpec
from seqmill.engine.store.record import Record
from seqmill.errors import UserError, did_you_mean
from seqmill.families import find_family
from seqmill.families.family import Family
from seqmill.files.streams import list_files
from seqmill.settings import attach_files, checked, merged

if TYPE_CHECKING:
    from seqmill.engine.plan.pipeline import Pipeline

ASSET_ROLE, FILE_ROLE = "asset:", "file:"
"""A job's inputs have names, called roles. These prefixes mark the inputs that are a family's
preparations, and those that supply a file which a setting names."""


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
    """Whether `run` can do only the part that `task.shard` names, for `merge` to join later."""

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
    def run(self, task: "Task") -> None:
        """Write the result into `task.out`."""

    def most_shards(self, job: Job) -> float:
        """The largest number of shards into which this job can be split."""
        return math.inf if self.shardable else 1

    def merge(self, task: "Task", shards: list[Path]) -> None:
        """Write what `run` would have written, given the `out/` of each shard in order."""
        raise NotImplementedError


class Shard(NamedTuple):
    number: int
    """Counted from 0."""
    of: int


@dataclass
class Task:
    folder: JobFolder
    spec: JobSpec

    @property
    def work(self) -> Path:
        """A folder for temporary files. If the step `resumes`, it is kept after a failure."""
        return self.folder.work

    @property
    def out(self) -> Path:
        """Where the result goes. It becomes the job's `out/` if the step succeeds."""
        return self.work / "out"

    @property
    def processes(self) -> int:
        """The number of processes of a distributed step, over all nodes."""
        return self.spec.resources["processes"] * self.spec.resources.get("nodes", 1)

    @property
    def shard(self) -> Shard | None:
        """Which share of the work this job does, if it is a shard."""
        return Shard(*self.spec.settings["shard"]) if "shard" in self.spec.settings else None

    @cached_property
    def inputs(self) -> dict[str, Path]:
        """The `out/` of each job that is read, by role."""
        folders = {role: self.folder.sibling(address) for role, address in self.spec.inputs.items()}
        return {
            role: folder.kept
            if role in self.spec.kept_only and folder.kept.is_dir()
            else folder.out
            for role, folder in folders.items()
        }

    @cached_property
    def assets(self) -> Assets:
        return {
            role.removeprefix(ASSET_ROLE): out
            for role, out in self.inputs.items()
            if role.startswith(ASSET_ROLE)
        }

    @cached_property
    def files(self) -> dict[str, Path]:
        """The local path of each file that the settings name, by role."""
        paths = {role: Path(file["path"]) for role, file in self.spec.files.items()}
        for role in self.inputs:
            if role.startswith(FILE_ROLE):
                paths[role.removeprefix(FILE_ROLE)] = self._supplied_file(role).absolute()
        return paths

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The job's settings as plain data, with local paths for its files."""
        settings = merged(self.spec.settings, self.spec.options.get("unhashed", {}))
        return attach_files(settings, self.files)

    @cached_property
    def family(self) -> Family:
        return find_family(self.spec.settings["family"])

    @cached_property
    def family_settings(self) -> Any:
        return checked(self.family.settings, self.settings["sections"])

    def _supplied_file(self, role: str) -> Path:
        output = self.spec.settings.get("outputs", {}).get(role.removeprefix(FILE_ROLE))
        if output is None:  # A download's one file, or the folder that holds all of its files.
            out = self.inputs[role]
            return Path(os.path.commonpath(list_files(out) or [out]))
        maker = self.folder.sibling(self.spec.inputs[role])
        path, record = output_of(maker, output), maker.record()
        if record and path.is_dir() and (strays := stray_files(maker, record)):
            raise UserError(
                f"{strays[0]} was not written by `{maker.spec().label}`, so seqmill cannot track "
                "changes to it. Move it out of that folder."
            )
        return path


def output_of(folder: JobFolder, name: str) -> Path:
    """A file or folder that a finished job has written."""
    if not (folder.out / name).exists():
        written = [path.relative_to(folder.out).as_posix() for path in list_files(folder.out)]
        raise UserError(
            f"`{folder.spec().label}` wrote no `{name}`. {did_you_mean(name, written[:100])}"
        )
    return folder.out / name
