"""What a step's `run` is given."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from seqmill.errors import UserError
from seqmill.families import find_family
from seqmill.families.family import Assets, Family
from seqmill.files.streams import list_files
from seqmill.settings import attach_files, checked, merged
from seqmill.store.folder import JobFolder
from seqmill.store.job import JobSpec

ASSET_ROLE, FILE_ROLE = "asset:", "file:"
"""Prefixes of the roles of preparations, and of jobs that supply a file."""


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

    @cached_property
    def inputs(self) -> dict[str, Path]:
        """The `out/` of each job that is read, by role."""
        return {role: self.folder.sibling(at).out for role, at in self.spec.inputs.items()}

    @cached_property
    def assets(self) -> Assets:
        return self._inputs_below(ASSET_ROLE)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The job's settings as plain data, with local paths for its files."""
        paths = {role: Path(file["path"]) for role, file in self.spec.files.items()}
        for role, out in self._inputs_below(FILE_ROLE).items():
            paths[role] = self._supplied_file(out, self.spec.settings.get("outputs", {}).get(role))
        settings = merged(self.spec.settings, self.spec.options.get("unhashed", {}))
        return attach_files(settings, paths)

    @cached_property
    def family(self) -> Family:
        return find_family(self.spec.settings["family"])

    @cached_property
    def family_settings(self) -> Any:
        return checked(self.family.settings, self.settings["sections"])

    def _inputs_below(self, prefix: str) -> dict[str, Path]:
        return {
            role.removeprefix(prefix): out
            for role, out in self.inputs.items()
            if role.startswith(prefix)
        }

    @staticmethod
    def _supplied_file(out: Path, output: str | None) -> Path:
        files = list_files(out)
        if output is None:  # A download's one file, or the folder that holds all of its files.
            return Path(os.path.commonpath(files or [out]))
        if out / output not in files:
            written = ", ".join(f"<split>.{file.name}" for file in files)
            raise UserError(f"that experiment writes no `<split>.{output}`, only {written}")
        return out / output
