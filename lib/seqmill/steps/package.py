"""Gather the model folder."""

from seqmill.families.model_folder import WEIGHTS_FILE, write_model_folder
from seqmill.steps.task import Task


def run(task: Task) -> None:
    weights = task.inputs["weights"] / WEIGHTS_FILE
    inheritance = task.spec.options["heritage"]
    write_model_folder(
        task.out, task.family, task.family_settings, weights, task.assets, inheritance
    )
