"""Run one of a family's preparations."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from seqmill.data.part import Preparation, reference_to
from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.job import Job
from seqmill.families import find_family
from seqmill.families.family import Family
from seqmill.models.settings.own import own_modules
from seqmill.settings import checked

if TYPE_CHECKING:
    from seqmill.engine.plan.config.corpora import Corpus
    from seqmill.engine.plan.jobs.graph import Graph


class Prepare(Step):
    name = "prepare"

    def plan_preparation(
        self,
        graph: "Graph",
        preparation: Preparation,
        inputs: dict[str, Job],
        owner: "Family | Corpus",
        label: str,
    ) -> Job:
        """`inputs` has a job for each name that the preparation `reads`."""
        plain, unhashed, files = graph.for_job(preparation.settings)
        settings_class = type(preparation.settings)
        family = owner if preparation.runs_model and isinstance(owner, Family) else None
        model_code = family and [*family.own_modules(), *family.modules_of("model", "search")]
        job = Job(
            preparation.step,
            versions={"preparation": preparation.version},
            settings={"kind": preparation.kind, "settings": plain},
            inputs=inputs,
            label=label,
            options={
                "function": reference_to(preparation.function),
                "settings_class": reference_to(settings_class),
                "item": reference_to(owner.item),
                "family": family and family.name,
                "unhashed": {"settings": unhashed},
            },
            modules=(
                reference_to(preparation.function).partition(":")[0],
                settings_class.__module__,
                *own_modules(preparation.settings),
                *(model_code or ()),
            ),
        )
        return graph.add(job, files)

    def run(self, context: JobContext) -> None:
        from seqmill.data.corpora.splits import ParsedSplit
        from seqmill.data.dataset import Dataset

        options = context.spec.options
        inputs: dict[str, Any] = (
            {"family": find_family(name)} if (name := options["family"]) else {}
        )
        for role, folder in context.inputs.items():
            if role.startswith("parsed."):
                inputs[role] = ParsedSplit(folder, resolve_name(options["item"]))
            else:
                inputs[role] = Dataset(folder) if role.startswith("encoded.") else folder
        settings = checked(resolve_name(options["settings_class"]), context.settings["settings"])
        resolve_name(options["function"])(settings, inputs, context.out)


STEP = Prepare()
