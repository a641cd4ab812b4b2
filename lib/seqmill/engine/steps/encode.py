"""Turn one parsed split into memory-mapped examples."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

from seqmill.engine.steps.piecewise import Choice, PiecewiseStep, Worker
from seqmill.engine.store.context import JobContext
from seqmill.progress import with_progress

if TYPE_CHECKING:
    from seqmill.engine.plan.jobs.pipeline import Pipeline


class Encode(PiecewiseStep):
    name = "encode"
    product = "encoded"
    reads = {"parsed": "parsed.{split}"}
    family_parts = ("encoder",)
    bulky = True
    is_light = True

    def subject(self, pipeline: "Pipeline", split: str) -> str:
        return f"{pipeline.variant.corpus.name}.{split}"

    def prepare_workers(self, context: JobContext) -> tuple[int, Worker]:
        from seqmill.data.corpora.splits import ParsedSplit
        from seqmill.data.dataset import pack_examples

        family = context.family
        items, size = ParsedSplit(context.inputs["parsed"], family.item), family.item.per_batch
        pieces = range(-(-len(items) // size))

        def encode(worker: int, choose: Choice) -> Iterator[tuple[int, bytes]]:
            numbers = choose(pieces)
            chosen = chain.from_iterable(items.blocks(size, numbers))
            count = sum(min(size, len(items) - number * size) for number in numbers)
            examples = family.encode_items(chosen, context.family_settings, context.assets)
            examples = with_progress(examples, count, "items")
            for number in numbers:
                block = examples if number == numbers[-1] else islice(examples, size)
                yield number, pack_examples(list(block))

        return min(context.spec.resources["threads"], len(pieces)), encode

    def assemble(self, context: JobContext, pieces: Iterator[bytes]) -> None:
        from seqmill.data.dataset import write_packed

        write_packed(pieces, context.out)


STEP = Encode()
