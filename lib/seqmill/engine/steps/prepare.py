"""Run one of a family's preparations."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from seqmill.engine.step import Step, Task
from seqmill.engine.store.code import modules_behind
from seqmill.engine.store.job import Job
from seqmill.families.family import Preparation, reference_to
from seqmill.models.settings.own import own_modules
from seqmill.settings import checked

if TYPE_CHECKING:
    from seqmill.engine.plan.graph import Graph


class Prepare(Step):
    name = "prepare"

    def plan_preparation(
        self,
        graph: "Graph",
        preparation: Preparation,
        inputs: dict[str, Job],
        item: type,
        label: str,
    ) -> Job:
        """`inputs` has a job for each name that the preparation `reads`."""
        plain, unhashed, files = graph.for_job(preparation.settings)
        settings_class = type(preparation.settings)
        job = Job(
            preparation.step,
            versions={"preparation": preparation.version},
            settings={"kind": preparation.kind, "settings": plain},
            inputs=inputs,
            label=label,
            options={
                "function": reference_to(preparation.function),
                "settings_class": reference_to(settings_class),
                "item": reference_to(item),
                "unhashed": {"settings": unhashed},
            },
            modules=(
                *modules_behind(preparation.function),
                settings_class.__module__,
                *own_modules(preparation.settings),
            ),
        )
        return graph.add(job, files)

    def run(self, task: Task) -> None:
        from seqmill.data.corpora.splits import ParsedSplit
        from seqmill.data.dataset import Dataset

        options = task.spec.options
        inputs: dict[str, Any] = {}
        for role, folder in task.inputs.items():
            if role.startswith("parsed."):
                inputs[role] = ParsedSplit(folder, resolve_name(options["item"]))
            else:
                inputs[role] = Dataset(folder) if role.startswith("encoded.") else folder
        settings = checked(resolve_name(options["settings_class"]), task.settings["settings"])
        resolve_name(options["function"])(settings, inputs, task.out)


STEP = Prepare()
