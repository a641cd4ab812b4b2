"""A job's identity, and the spec that tells a worker to run it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from seqmill.errors import UserError, check_format

STORE_FORMAT = 3
"""Each format only adds fields and files to the one before, so all are read by the same code."""
CODE_ROLE = "code:"
"""The start of the role of each file that is part of a step's code."""
SHARED_DIGITS = 13
"""The hashes of a job's code versions share so many digits, so a listing of names finds them."""

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def hash_of(value: Any) -> str:
    """A short hash of plain data, whatever the order of its keys."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class LocalFile:
    path: str
    digest: str
    listing: dict[str, Any] | None = None
    """If the file lists other files, its `Listing` as plain data. `digest` then covers those
    too."""
    stamp: str | None = None
    """The stamp from `Listing.survey` when the job was planned, to detect later changes."""
    missing: str | None = None
    """If the file is gone, why it cannot be read. The digest is then the one last seen there."""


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
    """Values that the step needs but that cannot change its result. They are not hashed."""
    modules: tuple[str, ...] = ()
    """The code that computes the result. What these modules import is included."""
    kept_only: tuple[str, ...] = ()
    """The roles of the inputs from which the job reads only `kept/`, and not `out/`."""
    awaits: list["Job | Path"] = field(default_factory=list)
    """What the job's hash depends on but may not exist yet: a file that one of the user's rules
    creates, or a job whose result planning reads. The job must wait for these."""
    code: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each module that has a say in the result. They are not hashed."""
    code_version: int = 0
    """Tells apart the results of different versions of that code (see `code_versions.py`)."""
    edits: list[str] = field(default_factory=list)
    """The files that have been edited since the most similar other version ran."""

    @cached_property
    def hash(self) -> str:
        return self.hash_of_code_version(self.code_version)

    def hash_of_code_version(self, code_version: int) -> str:
        return f"{int(self.first_hash, 16) ^ code_version:016x}"

    def code_version_of_hash(self, other: str) -> int:
        return int(self.first_hash, 16) ^ int(other, 16)

    @cached_property
    def first_hash(self) -> str:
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
    """These jobs and all their direct and indirect inputs, in dependency order."""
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
    """The invocation whose `-R` asks for the job to be redone even if it is fresh."""
    commit: str | None = None
    """The git commit of the working directory, if it has one."""
    kept_only: list[str] = field(default_factory=list)
    code: dict[str, str] | None = None
    """The fingerprints of the code's snapshot. If None, the job computes them itself."""
    release: str = ""
    """The release of seqmill in that snapshot."""
    planned_ns: int = 0
    """When a command asked for the job, in nanoseconds since 1970."""
    frozen: dict[str, str] = field(default_factory=dict)
    """The path of each snapshot within the store, by the path of the user's source file."""
    shards: list[str] = field(default_factory=list)
    """The addresses of the job's shards. If it has any, the job only merges their results."""
    must_repeat: bool = False
    """Whether a rerun must reproduce the job's lost result, as a finished training depends on
    it."""
    format: int = STORE_FORMAT

    @property
    def config_name(self) -> str:
        """What a config and `-R` call the job's step."""
        return self.options["name"] if self.step == "step" else self.step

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
            kept_only=list(job.kept_only),
            code=job.code,
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any], origin: object) -> Self:
        check_format(stored.get("format"), STORE_FORMAT, origin)
        try:
            return cls(**stored)
        except TypeError:
            raise UserError(f"{origin} is damaged. Run the pipeline again to rewrite it.") from None
