"""What a step of the pipeline is, and what its `run` is given. The steps are in `steps/`."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from seqmill.errors import UserError, did_you_mean
from seqmill.families import find_family
from seqmill.families.family import Assets, Family
from seqmill.files.streams import list_files
from seqmill.settings import attach_files, checked, merged
from seqmill.store.folder import JobFolder
from seqmill.store.integrity import stray_files
from seqmill.store.job import Job, JobSpec
from seqmill.store.record import Record

if TYPE_CHECKING:
    from seqmill.plan.pipeline import Pipeline

ASSET_ROLE, FILE_ROLE = "asset:", "file:"
"""Prefixes of the roles of preparations, and of jobs that supply a file."""


class Step(ABC):
    """One kind of job: what it reads, what it asks of a machine, and how it runs.

    Planning imports every step, so `run` imports torch and other heavy libraries itself.
    """

    name: ClassVar[str]
    """Also the name of its rule, and of its folder in the store."""
    version: ClassVar[int] = 1
    """Raise it when the same job comes to give another result."""

    product: ClassVar[str | None] = None
    """What other steps call its jobs. The job of one split is `<product>.<split>`."""
    reads: ClassVar[dict[str, str]] = {}
    """The jobs that it reads, by role, as in `{"parsed": "parsed.{split}"}`."""
    kept_only: ClassVar[tuple[str, ...]] = ()
    """The roles of which it reads only the files that outlive a purge."""
    family_methods: ClassVar[tuple[str, ...]] = ()
    """The methods of the family that it calls. An edit to their code is reported."""
    always_links: ClassVar[tuple[str, ...]] = ()
    """Those of its `links` that are known before it has run, as in `("{split}.hyp",)`."""

    bulky: ClassVar[bool] = False
    """The result is large and can be rebuilt exactly, so it may lie on scratch and be purged."""
    resumes: ClassVar[bool] = False
    """A retry goes on from what the last try left in `work/`."""
    resumes_after_edit: ClassVar[bool] = True
    """It also does so if the code has changed since."""
    reusable: ClassVar[bool] = True
    """A job may take the result of another that had the same settings and read the same data."""

    shardable: ClassVar[bool] = False
    """`run` can do the share of the work that `task.shard` names, and `merge` joins the shares."""

    is_light: ClassVar[bool] = False
    """Its time follows the size of its input, so a job with a small one need not be queued."""
    gpu: ClassVar[bool] = False
    """By default it asks for a GPU."""
    distributed: ClassVar[bool] = False
    """It can use several processes and many cores. Each process calls `run`."""
    memory_mb: ClassVar[int] = 4096
    """What it asks of a cluster by default."""

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        """The splits for which an experiment wants this step's job as one of its results, or
        `[""]` for a single job. Any other job runs only if a result needs it."""
        return []

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        """This step's job for one variant of an experiment."""
        inputs = {role: pipeline.job(name.format(split=split)) for role, name in self.reads.items()}
        return pipeline.family_job(self, self.subject(pipeline, split), inputs)

    def subject(self, pipeline: "Pipeline", split: str) -> str:
        """What follows the step's name in a job's label."""
        return f"{pipeline.variant.name} {split}".rstrip()

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        """What a finished result shows in `results/experiments/<name>/`, by name."""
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
        """Into how many shards this job can be cut."""
        return math.inf if self.shardable else 1

    def merge(self, task: "Task", shards: list[Path]) -> None:
        """Write what `run` would have written, given the `out/` of each shard in order."""
        raise NotImplementedError


class Shard(NamedTuple):
    number: int
    """From 0."""
    of: int


@dataclass
class Task:
    folder: JobFolder
    spec: JobSpec

    @property
    def work(self) -> Path:
        """Room for anything. It outlives a failure if the step resumes."""
        return self.folder.work

    @property
    def out(self) -> Path:
        """Where the result goes. It becomes the job's `out/` if the step succeeds."""
        return self.work / "out"

    @property
    def processes(self) -> int:
        """How many run a distributed step together, on all nodes."""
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
    def settings(self) -> dict[str, Any]:
        """The job's settings as plain data, with local paths for its files."""
        paths = {role: Path(file["path"]) for role, file in self.spec.files.items()}
        for role in self.inputs:
            if role.startswith(FILE_ROLE):
                paths[role.removeprefix(FILE_ROLE)] = self._supplied_file(role)
        settings = merged(self.spec.settings, self.spec.options.get("unhashed", {}))
        return attach_files(settings, paths)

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
                f"{strays[0]} was not written by `{maker.spec().label}`, so no hash covers it. "
                "Move it out of that folder."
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
