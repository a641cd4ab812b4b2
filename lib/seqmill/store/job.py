"""A job's identity, and the spec that tells a worker to run it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

from seqmill.errors import check_format

STORE_FORMAT = 1


def hash_of(value: Any) -> str:
    """A short hash of plain data, whatever the order of its keys."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class LocalFile:
    path: str
    digest: str
    listing: dict[str, Any] | None = None
    """If the file lists others, a `Listing`. The digest is then its identity."""
    stamp: str | None = None
    """What that listing's survey found when the job was planned."""


@dataclass(eq=False)
class Job:
    """One piece of work. Its step, versions, settings, inputs and file contents are hashed."""

    step: str
    versions: dict[str, int]
    settings: dict[str, Any]
    inputs: dict[str, "Job"] = field(default_factory=dict)
    files: dict[str, LocalFile] = field(default_factory=dict)

    label: str = ""
    """What to call the job on the terminal."""
    options: dict[str, Any] = field(default_factory=dict)
    """What the step needs to know but cannot change its result."""
    modules: tuple[str, ...] = ()
    """The code that computes the result. What these modules import is included."""

    @cached_property
    def hash(self) -> str:
        return hash_of(
            {
                "step": self.step,
                "versions": self.versions,
                "settings": self.settings,
                "inputs": {role: job.hash for role, job in self.inputs.items()},
                "files": {role: file.digest for role, file in self.files.items()},
            }
        )

    @property
    def address(self) -> str:
        """The job's folder within the store."""
        return f"{self.step}/{self.hash}"


def with_ancestors(jobs: Iterable[Job]) -> list[Job]:
    """These jobs and all that they read, each after its inputs."""
    ordered: dict[Job, None] = {}

    def visit(job: Job) -> None:
        if job not in ordered:
            for needed in job.inputs.values():
                visit(needed)
            ordered[job] = None

    for job in jobs:
        visit(job)
    return list(ordered)


@dataclass(frozen=True)
class JobSpec:
    """All that a worker knows of a job: the content of `job.json`."""

    step: str
    label: str
    versions: dict[str, int]
    settings: dict[str, Any]
    inputs: dict[str, str]
    """The address of each job that is read, by role."""
    files: dict[str, dict[str, Any]]
    options: dict[str, Any]
    resources: dict[str, Any]
    modules: list[str]
    forced_by: str | None = None
    """The invocation that wants the job redone although it is fresh."""
    commit: str | None = None
    """The git commit of the working directory, if it has one."""
    format: int = STORE_FORMAT

    @classmethod
    def of(cls, job: Job, resources: dict[str, Any], forced_by: str | None = None) -> Self:
        return cls(
            step=job.step,
            label=job.label,
            versions=job.versions,
            settings=job.settings,
            inputs={role: needed.address for role, needed in job.inputs.items()},
            files={role: asdict(file) for role, file in job.files.items()},
            options=job.options,
            resources=resources,
            modules=list(job.modules),
            forced_by=forced_by,
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any], origin: object) -> Self:
        check_format(stored.get("format"), STORE_FORMAT, origin)
        return cls(**stored)
