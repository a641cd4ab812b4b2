"""Write a model's output for one split, in the order of its input."""

import logging
from contextlib import ExitStack
from typing import TYPE_CHECKING, TextIO

from seqmill.errors import UserError
from seqmill.families.family import Preparation, reference_to
from seqmill.families.outputs import OutputsJob, take_outputs
from seqmill.progress import with_progress
from seqmill.step import Step, Task
from seqmill.steps.prepare import Prepare
from seqmill.store.job import Job

if TYPE_CHECKING:
    from seqmill.plan.pipeline import Pipeline

log = logging.getLogger(__name__)


class Decode(Step):
    name = "decode"
    product = "decoded"
    reads = {"parsed": "parsed.{split}", "encoded": "encoded.{split}", "model": "model"}
    family_methods = ("build_model", "build_search")
    always_links = ("{split}.hyp",)
    gpu = True
    memory_mb = 8192

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        splits = pipeline.variant.keys.outputs or pipeline.variant.corpus.splits
        return [split for split in splits if split != "train"]

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        variant = pipeline.variant
        if not variant.keys.outputs:
            return super().plan(pipeline, split)
        if split not in variant.keys.outputs:
            raise UserError(f"`{variant.name}` has no `outputs` for the split `{split}`")
        # As a preparation, because it needs neither a model nor a GPU.
        given = OutputsJob(file=variant.keys.outputs[split], split=split)
        preparation = Preparation("outputs", reference_to(take_outputs), given)
        inputs, label = (
            {"parsed.items": pipeline.job(f"parsed.{split}")},
            f"outputs {variant.name} {split}",
        )
        return Prepare().plan_preparation(
            pipeline.graph, preparation, inputs, variant.family.item, label
        )

    def run(self, task: Task) -> None:
        from seqmill.corpora.splits import ParsedSplit
        from seqmill.encoded.dataset import Dataset
        from seqmill.families.trained import TrainedModel
        from seqmill.networks.devices import describe_device, open_device

        device = open_device(task.spec.resources["device"], task.spec.resources["threads"])
        log.info(f"device: {describe_device(device)}")
        model = TrainedModel(task.inputs["model"], device)
        search = model.search(task.settings["sections"].get("decode", {}))

        items = ParsedSplit(task.inputs["parsed"], task.family.item)
        examples = Dataset(task.inputs["encoded"])
        outputs = search.run(examples[index] for index in range(len(examples)))
        with ExitStack() as stack:
            files: dict[str, TextIO] = {}
            pairs = with_progress(zip(items, outputs, strict=True), len(items), "items")
            for number, (item, output) in enumerate(pairs):
                for suffix, text in search.files(number, item, output).items():
                    if suffix not in files:
                        path = task.out / suffix
                        files[suffix] = stack.enter_context(path.open("w", encoding="utf-8"))
                    files[suffix].write(text)


STEP = Decode()
