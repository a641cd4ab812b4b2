"""The trainings behind a job's output: of its model, that model's members, and their ancestors."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from seqmill.data.mixture import by_member
from seqmill.engine.store.digests import Digests
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.integrity import WEIGHTS_FILE
from seqmill.engine.store.job import Job, LocalFile

WEIGHT_ROLES = {
    "decode": ("model",),
    "package": ("weights", "model"),
    "train": ("initial", "continued"),
    "parse": (),
}
"""By step, the roles through which weights reach a job, without their `:<number>`. Any input of
another step may hold a model's output, as when a user's step rescores it."""


@dataclass(frozen=True)
class StoredJob:
    """A job that is known from a store and not from the config, with the same fields as `Job`."""

    folder: JobFolder
    step: str
    settings: dict[str, Any]
    inputs: dict[str, "StoredJob"]
    files: dict[str, LocalFile]

    @classmethod
    def read(cls, folder: JobFolder) -> "StoredJob":
        if (spec := folder.last_spec()) is None:  # `seqmill gc` has deleted it.
            return cls(folder, "", {}, {}, {})
        inputs = {role: cls.read(folder.sibling(address)) for role, address in spec.inputs.items()}
        files = {role: LocalFile(file["path"], file["digest"]) for role, file in spec.files.items()}
        return cls(folder, spec.step, spec.settings, inputs, files)

    @property
    def address(self) -> str:
        return self.folder.address


@dataclass
class Lineage:
    trainings: set[str] = field(default_factory=set)
    """A name for each set of weights that depends on a seed. A pretrained model has none."""
    data: dict[str, Job | StoredJob] = field(default_factory=dict)
    """The parsed splits that were trained on, by address."""
    is_complete: bool = True
    """False if a model folder is behind the output, and no store knows how it was trained."""


def lineage_of(job: Job, digests: Digests) -> Lineage:
    lineage, seen = Lineage(), set()
    waiting: list[Job | StoredJob] = [job]
    while waiting:
        if (each := waiting.pop()).address in seen:
            continue
        seen.add(each.address)
        waiting += [needed for role, needed in each.inputs.items() if _carries_weights(each, role)]
        lineage.trainings.update(_trainings_of(each))
        trained_on: list[Any] = by_member(each.inputs, "train") if each.step == "train" else []
        for encoded in trained_on:
            parsed = encoded.inputs.get("parsed", encoded)
            lineage.data[parsed.address] = parsed
        lineage.is_complete &= bool(each.step)
        for role, file in each.files.items():
            if each.step in WEIGHT_ROLES and _carries_weights(each, role):
                if maker := _maker_of(file, digests):
                    waiting.append(maker)
                else:
                    lineage.trainings.add(_digest_of_weights(file, digests))
                    lineage.is_complete = False
    return lineage


def _carries_weights(job: Job | StoredJob, role: str) -> bool:
    return job.step not in WEIGHT_ROLES or role.partition(":")[0] in WEIGHT_ROLES[job.step]


def _trainings_of(job: Job | StoredJob) -> Iterator[str]:
    if job.step == "train" and "train" in job.inputs:  # With `epochs: 0`, it reads no data.
        yield job.address
    # The epochs of one training also differ by chance.
    for number, epoch in enumerate(job.settings.get("epochs", ()) if job.step == "package" else ()):
        if epoch:
            yield f"{job.inputs[f'training:{number}'].address}@{epoch}"


def _maker_of(model: LocalFile, digests: Digests) -> StoredJob | None:
    """The job that made a model folder's weights: in the store that holds it, or else in ours."""
    holder = JobFolder.holding(Path(model.path))
    makers = _makers_by_weights(holder.results if holder else digests.results, digests)
    folder = makers.get(_digest_of_weights(model, digests))
    return StoredJob.read(folder) if folder else None


def _digest_of_weights(model: LocalFile, digests: Digests) -> str:
    """`model` is a model folder, which may have changed since, or its file of weights."""
    weights = Path(model.path, WEIGHTS_FILE)
    is_same_folder = weights.is_file() and digests.of(weights.parent) == model.digest
    return digests.of(weights) if is_same_folder else model.digest


@lru_cache(maxsize=4)
def _makers_by_weights(results: Path, of_one_plan: Digests) -> dict[str, JobFolder]:
    """Jobs that only pass weights on are left out. Each plan reads the store anew."""
    makers: dict[str, JobFolder] = {}
    for folder in (*JobFolder.all_in(results, "train"), *JobFolder.all_in(results, "package")):
        record, spec = folder.record(), folder.last_spec()
        if not (record and spec and WEIGHTS_FILE in record.wrote):
            continue
        averages = spec.settings.get("combine") == "weights"
        if "train" in spec.inputs or averages or any(spec.settings.get("epochs", ())):
            makers.setdefault(record.wrote[WEIGHTS_FILE]["sha256"], folder)
    return makers
