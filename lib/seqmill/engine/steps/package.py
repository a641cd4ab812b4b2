"""Assemble the model folder, from a training or from the entries of an experiment's `models`."""

from collections import defaultdict
from pathlib import Path
from pkgutil import resolve_name

from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.record import Record
from seqmill.engine.trained.folder import (
    RESCORER,
    RESCORING,
    WEIGHTS_FILE,
    ModelFolder,
    share_model_folder,
    write_decoding,
    write_model_folder,
)
from seqmill.search.tuning import dev_error, read_tuned

UNTUNED = "model:untuned"
"""The role by which the second package job reads the first."""
FIRST_MODEL = "model:first-pass"
"""The role by which the package job that adds a rescorer reads the model without it."""


class Package(Step):
    name = "package"
    product = "model"
    reads = {"weights": "weights"}
    one_result_per = "model"
    always_links = ("model",)
    combination = "seqmill.engine.trained.combination:combine_models"
    """Code of the jobs that make an earlier epoch, an average or an ensemble."""

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        return {"model": folder.out}

    def run(self, job: JobContext) -> None:
        if "combine" in job.settings:
            _combine_members(job)
        elif UNTUNED in job.inputs:
            share_model_folder(job.inputs[UNTUNED], job.out, _best_assets(job))
        elif FIRST_MODEL in job.inputs:
            parts = {name: job.inputs[name] for name in (RESCORER, RESCORING)}
            share_model_folder(job.inputs[FIRST_MODEL], job.out, parts)
        elif "decoding" in job.settings:
            share_model_folder(job.inputs["model"], job.out, {})
            write_decoding(job.out, job.family, job.settings["decoding"])
        else:
            weights = job.inputs["weights"] / WEIGHTS_FILE
            inheritance = job.spec.options["heritage"]
            # What a built-in family needs of its own files is among its assets.
            is_own = bool(job.family.own_modules())
            files = {role: path for role, path in job.files.items() if is_own or ".params." in role}
            write_model_folder(
                job.out, job.family, job.family_settings, weights, job.assets, inheritance, files
            )


def _best_assets(job: JobContext) -> dict[str, Path]:
    choices: dict[str, dict[str, Path]] = defaultdict(dict)
    for role, folder in job.inputs.items():
        number, _, name = role.partition(":")
        if role != UNTUNED:
            choices[number][name] = folder

    def rank(assets: dict[str, Path]) -> tuple[float, list[str]]:
        # A tie is decided by the content, so that the order of `models` does not matter.
        records = (JobFolder(folder.parent).record() for folder in assets.values())
        tuned = job.family.method.weights and read_tuned(assets)
        return dev_error(tuned) if tuned else 0.0, sorted(each.digest for each in records if each)

    return min(choices.values(), key=rank)


def _combine_members(job: JobContext) -> None:
    members = []
    for number, name in enumerate(job.spec.options["names"]):
        role = f"model:{number}"
        folder = job.inputs.get(role) or job.files[role]
        training = job.inputs.get(f"training:{number}")
        members.append((name, ModelFolder.open(folder), training, job.settings["epochs"][number]))
    combine = resolve_name(Package.combination)
    combine(members, job.settings["combine"] == "weights", job.work, job.out)


STEP = Package()
