"""What a step is given when it runs a job: its folders, inputs, files and settings."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from seqmill.data.part import Assets
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.integrity import stray_files
from seqmill.engine.store.job import JobSpec
from seqmill.errors import UserError, did_you_mean
from seqmill.families import find_family
from seqmill.families.family import Family
from seqmill.files.streams import list_files
from seqmill.settings import attach_files, checked, merged

ASSET_ROLE, FILE_ROLE = "asset:", "file:"
"""A job's inputs have names, called roles. These prefixes mark the inputs that are a family's
preparations, and those that supply a file which a setting names."""


class Shard(NamedTuple):
    number: int
    """Counted from 0."""
    of: int


@dataclass
class JobContext:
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
