"""Turn one parsed split into memory-mapped examples."""

from typing import TYPE_CHECKING

from seqmill.progress import with_progress
from seqmill.step import Step, Task

if TYPE_CHECKING:
    from seqmill.plan.pipeline import Pipeline


class Encode(Step):
    name = "encode"
    product = "encoded"
    reads = {"parsed": "parsed.{split}"}
    family_methods = ("encode_items",)
    bulky = True

    def subject(self, pipeline: "Pipeline", split: str) -> str:
        return f"{pipeline.variant.corpus.name}.{split}"

    def run(self, task: Task) -> None:
        from seqmill.corpora.splits import ParsedSplit
        from seqmill.encoded.dataset import write_dataset

        items = ParsedSplit(task.inputs["parsed"], task.family.item)
        examples = task.family.encode_items(iter(items), task.family_settings, task.assets)
        write_dataset(with_progress(examples, len(items), "items"), task.out)


STEP = Encode()
