"""Run one of a family's preparations."""

from pkgutil import resolve_name
from typing import Any

from seqmill.corpora.splits import ParsedSplit
from seqmill.encoded.dataset import Dataset
from seqmill.settings import checked
from seqmill.steps.task import Task


def run(task: Task) -> None:
    options = task.spec.options
    inputs: dict[str, Any] = {}
    for role, folder in task.inputs.items():
        if role.startswith("parsed."):
            inputs[role] = ParsedSplit(folder, resolve_name(options["item"]))
        else:
            inputs[role] = Dataset(folder) if role.startswith("encoded.") else folder
    settings = checked(resolve_name(options["settings_class"]), task.settings["settings"])
    resolve_name(options["function"])(settings, inputs, task.out)
