"""The folders of the store, and what a finished job records in its own."""

import os
import shutil
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from seqmill.errors import UserError, check_format
from seqmill.files.atomic import link, read_json, write_json
from seqmill.store.job import STORE_FORMAT, JobSpec

INVOCATION_VARIABLE = "SEQMILL_INVOCATION"
SCORES_FILE, RESAMPLES_FILE = "scores.json", "resamples.json"


def results_folder() -> Path:
    return Path(os.environ.get("SEQMILL_RESULTS") or "results").expanduser()


def invocation_lock(results: Path, invocation: str) -> Path:
    """Held for as long as that `snakemake` command runs."""
    return results / "store" / "invocations" / invocation


@dataclass(frozen=True)
class Record:
    """What a finished job read and wrote. It outlives a purged `out/`."""

    digest: str
    """Of the whole of `out/`."""
    read: dict[str, str]
    """The digest of each input, by its address."""
    wrote: dict[str, dict[str, Any]]
    """The size and sha256 of each file in `out/`."""
    code: dict[str, str]
    """The fingerprint of each module that took part."""
    attempt: str
    forced_by: str | None
    seconds: float
    format: int = STORE_FORMAT

    def has_checksum(self, sha256: str | None) -> bool:
        return sha256 is None or any(file["sha256"] == sha256 for file in self.wrote.values())


@dataclass(frozen=True)
class JobFolder:
    """`store/<step>/<hash>/`."""

    path: Path

    @classmethod
    def at(cls, results: Path, address: str) -> "JobFolder":
        return cls(results / "store" / address)

    @classmethod
    def all_in(cls, results: Path, step: str) -> list["JobFolder"]:
        return [cls(path) for path in sorted(results.glob(f"store/{step}/{'[0-9a-f]' * 16}"))]

    @property
    def address(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"

    def sibling(self, address: str) -> "JobFolder":
        return JobFolder(self.path.parent.parent / address)

    @cached_property
    def out(self) -> Path:
        return self.path / "out"

    @property
    def work(self) -> Path:
        return self.path / "work"

    @property
    def done(self) -> Path:
        return self.path / "done"

    @property
    def log(self) -> Path:
        return self.path / "log"

    @property
    def lock(self) -> Path:
        return self.path / "lock"

    @property
    def spec_file(self) -> Path:
        return self.path / "job.json"

    @property
    def record_file(self) -> Path:
        return self.path / "record.json"

    @property
    def failure(self) -> Path:
        """Holds the cause, if the last try failed."""
        return self.path / "failure"

    def attempt(self) -> dict[str, Any] | None:
        """The stamp of `work/`: its `id`, what it `read`, its `code` and who `forced` it."""
        return read_json(self.work / "attempt.json")

    def record(self) -> Record | None:
        stored = read_json(self.record_file)
        if stored is None:
            return None
        check_format(stored.get("format"), STORE_FORMAT, self.path)
        return Record(**stored)

    def is_whole(self, record: Record) -> bool:
        """Whether `out/` still holds every file that the job wrote."""
        try:
            return self.out.is_dir() and all(
                (self.out / name).stat().st_size == file["size"]
                for name, file in record.wrote.items()
            )
        except OSError:
            return False

    def publish(self, result: Path, home: Path, record: Record) -> None:
        """Make `result` the job's `out/`, lying in `home`: this folder, or one on scratch."""
        # With no record, a kill between the renames leaves a job to redo, never a wrong one.
        self.record_file.unlink(missing_ok=True)
        old = home / "out.old"
        shutil.rmtree(old, ignore_errors=True)
        if self.out.is_symlink():
            self.out.unlink()
        if (home / "out").exists():
            (home / "out").rename(old)
        result.rename(home / "out")
        if home != self.path:
            shutil.rmtree(self.out, ignore_errors=True)
            link(self.out, home / "out")
        write_json(self.record_file, asdict(record))
        shutil.rmtree(old, ignore_errors=True)

    # Each invocation leaves a spec of its own beside job.json. So a later plan cannot change a
    # queued job, and a force is void for everyone else.

    def spec_path(self, invocation: str) -> Path:
        return self.path / f"job.{invocation}.json"

    def requested_by(self) -> list[str]:
        """The invocations whose spec is still open."""
        return [path.suffixes[0][1:] for path in self.path.glob("job.*.json")]

    def place(self, spec: JobSpec, invocation: str) -> None:
        write_json(self.spec_file, asdict(replace(spec, forced_by=None)))
        write_json(self.spec_path(invocation), asdict(spec))

    def spec(self, invocation: str | None = None) -> JobSpec:
        stored = read_json(self.spec_path(invocation)) if invocation else None
        stored = stored or read_json(self.spec_file)
        if stored is None:
            raise UserError(
                f"{self.path} holds no job.json. Name a folder like results/store/train/<hash>."
            )
        return JobSpec.from_json(stored, self.path)
