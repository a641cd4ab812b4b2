"""Gather the model folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from seqmill.families.inheritance import inheritance_of
from seqmill.families.model_folder import WEIGHTS_FILE, write_model_folder
from seqmill.step import Step, Task
from seqmill.store.folder import JobFolder
from seqmill.store.job import Job
from seqmill.store.record import Record

if TYPE_CHECKING:
    from seqmill.plan.pipeline import Pipeline


class Package(Step):
    name = "package"
    product = "model"
    reads = {"weights": "weights"}
    always_links = ("model",)

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        return [""]

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        job = super().plan(pipeline, split)
        job.options["heritage"] = inheritance_of(pipeline.variant.settings, pipeline.vocabulary)
        return job

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        return {"model": folder.out}

    def run(self, task: Task) -> None:
        weights, inheritance = task.inputs["weights"] / WEIGHTS_FILE, task.spec.options["heritage"]
        write_model_folder(
            task.out, task.family, task.family_settings, weights, task.assets, inheritance
        )


STEP = Package()
