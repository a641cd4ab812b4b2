"""The graph of jobs. Equal jobs are one object, whichever experiments ask for them."""

import difflib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from seqmill.errors import UserError
from seqmill.plan.listings import ListFile, Listings, with_lists
from seqmill.settings import File, Settings, detach_files, take_unhashed
from seqmill.steps import STEPS
from seqmill.steps.task import FILE_ROLE
from seqmill.store.digests import Digests
from seqmill.store.job import Job, LocalFile

OutputFinder = Callable[[str, str], tuple[Job, str]]
"""From an experiment and one of its outputs to the job that writes it, and the file's name."""


class Graph:
    def __init__(self, digests: Digests, find_output: OutputFinder) -> None:
        self.jobs: dict[str, Job] = {}
        self.parsed: dict[tuple[str, str], Job] = {}  # By corpus and split.
        self.digests, self._find_output = digests, find_output
        self._listings = Listings(digests, self.add)

    def add(self, job: Job, files: Mapping[str, File | ListFile] | None = None) -> Job:
        """The graph's job that equals this one, once it has its step's version and its files."""
        job.versions[job.step] = STEPS[job.step].version
        job.modules = (f"seqmill.steps.{job.step}", *job.modules)
        for role, file in (files or {}).items():
            self._supply(job, role, file)
        return self.jobs.setdefault(job.hash, job)

    def _supply(self, job: Job, role: str, file: File | ListFile) -> None:
        if isinstance(file, ListFile):
            self._listings.supply(job, role, file)
        elif file.member:
            origin = file.path or file.url or file.pypi or file.output
            settings = {"archive": {"$file": "archive"}, "member": file.member}
            unpack = Job("download", {}, settings, label=f"unpack {Path(str(origin)).name}")
            archive = file.model_copy(update={"member": None})
            job.inputs[FILE_ROLE + role] = self.add(unpack, {"archive": archive})
        elif file.experiment and file.output:
            job.inputs[FILE_ROLE + role], name = self._find_output(file.experiment, file.output)
            job.settings.setdefault("outputs", {})[role] = name
        elif file.path:
            job.files[role] = self._local(Path(file.path).expanduser(), file.sha256)
        else:
            job.inputs[FILE_ROLE + role] = self._download(file)

    def _local(self, path: Path, sha256: str | None) -> LocalFile:
        if not path.exists():
            beside = [entry.name for entry in path.parent.glob("*")]
            nearest = difflib.get_close_matches(path.name, beside, n=1)
            hint = f" Did you mean {path.with_name(nearest[0])}?" if nearest else ""
            raise UserError(f"there is no file {path} (from {Path.cwd()}).{hint}")
        digest = self.digests.of(path)
        if sha256 and digest != sha256.lower():
            raise UserError(f"{path} has the sha256 {digest}, where the config expects {sha256}")
        return LocalFile(str(path.absolute()), digest)

    def _download(self, file: File) -> Job:
        address = {"url": file.url} if file.url else {"pypi": file.pypi}
        label = f"download {file.pypi or str(file.url).partition('?')[0].rpartition('/')[2]}"
        job = self.add(Job("download", {}, address, label=label))
        if file.name:
            job.options["name"] = file.name
        sha256 = file.sha256 and file.sha256.lower()
        if sha256 and job.options.setdefault("sha256", sha256) != sha256:
            raise UserError(f"the config gives {file.url or file.pypi} two different `sha256`")
        return job


def for_job(
    settings: Settings, sections: tuple[str, ...] | None = None
) -> tuple[dict[str, Any], dict[str, Any], dict[str, File | ListFile]]:
    """The hashed values of the settings (or of some sections), the unhashed ones, and the files."""
    plain, files = detach_files(settings, sections=sections)
    unhashed = take_unhashed(settings, plain)
    return plain, unhashed, with_lists(settings, files)
