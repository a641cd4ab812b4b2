"""Turn one parsed split into memory-mapped examples."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

from seqmill.engine.piecewise import Choice, PiecewiseStep, Worker
from seqmill.engine.step import Task
from seqmill.progress import with_progress

if TYPE_CHECKING:
    from seqmill.engine.plan.pipeline import Pipeline


class Encode(PiecewiseStep):
    name = "encode"
    product = "encoded"
    reads = {"parsed": "parsed.{split}"}
    family_parts = ("encoder",)
    bulky = True
    is_light = True

    def subject(self, pipeline: "Pipeline", split: str) -> str:
        return f"{pipeline.variant.corpus.name}.{split}"

    def prepare_workers(self, task: Task) -> tuple[int, Worker]:
        from seqmill.data.corpora.splits import ParsedSplit
        from seqmill.data.dataset import pack_examples

        family = task.family
        items, size = ParsedSplit(task.inputs["parsed"], family.item), family.item.per_batch
        pieces = range(-(-len(items) // size))

        def encode(worker: int, choose: Choice) -> Iterator[tuple[int, bytes]]:
            numbers = choose(pieces)
            chosen = chain.from_iterable(items.blocks(size, numbers))
            count = sum(min(size, len(items) - number * size) for number in numbers)
            examples = family.encode_items(chosen, task.family_settings, task.assets)
            examples = with_progress(examples, count, "items")
            for number in numbers:
                block = examples if number == numbers[-1] else islice(examples, size)
                yield number, pack_examples(list(block))

        return min(task.spec.resources["threads"], len(pieces)), encode

    def assemble(self, task: Task, pieces: Iterator[bytes]) -> None:
        from seqmill.data.dataset import write_packed

        write_packed(pieces, task.out)


STEP = Encode()
