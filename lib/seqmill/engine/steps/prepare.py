"""Run one of a family's preparations."""

from pkgutil import resolve_name
from typing import Any

from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.families import find_family
from seqmill.settings import checked


class Prepare(Step):
    name = "prepare"

    def run(self, job: JobContext) -> None:
        from seqmill.data.corpora.splits import ParsedSplit
        from seqmill.data.dataset import Dataset
        from seqmill.data.mixture import JoinedExamples, JoinedItems, by_member, role_of

        options = job.spec.options
        family = options["family"]
        inputs: dict[str, Any] = {"family": find_family(family)} if family else {}
        for role, folder in job.inputs.items():
            if role.startswith("parsed."):
                inputs[role] = ParsedSplit(folder, resolve_name(options["item"]))
            else:
                inputs[role] = Dataset(folder) if role.startswith("encoded.") else folder
        for role in [role for role in inputs if role_of(role, 1) in inputs]:  # A mixture's splits.
            if join := {"parsed": JoinedItems, "encoded": JoinedExamples}.get(
                role.partition(".")[0]
            ):
                inputs[role] = join(by_member(inputs, role))
        settings = checked(resolve_name(options["settings_class"]), job.settings["settings"])
        resolve_name(options["function"])(settings, inputs, job.out)


STEP = Prepare()
