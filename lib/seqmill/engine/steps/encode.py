"""Turn one parsed split into memory-mapped examples."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from seqmill.data.views.subwords import SubwordPair
from seqmill.engine.steps.piecewise import Choice, PiecewiseStep, Worker
from seqmill.engine.store.context import JobContext
from seqmill.progress import with_progress


class Encode(PiecewiseStep):
    name = "encode"
    product = "encoded"
    reads = {"parsed": "parsed.{split}"}
    family_parts = ("encoder",)
    bulky = True
    is_light = True

    def prepare_workers(self, job: JobContext) -> tuple[int, Worker]:
        from seqmill.data.corpora.splits import ParsedSplit
        from seqmill.data.dataset import pack_examples

        family = job.family
        items, size = ParsedSplit(job.inputs["parsed"], family.item), family.item.per_batch
        pieces = range(-(-len(items) // size))

        def encode(worker: int, choose: Choice) -> Iterator[tuple[int, bytes]]:
            numbers = choose(pieces)
            chosen: Iterable[Any] = chain.from_iterable(items.blocks(size, numbers))
            count = sum(min(size, len(items) - number * size) for number in numbers)
            if tag := job.settings.get("tag"):
                chosen = SubwordPair.tagged(chosen, tag, job.assets)
            examples = family.encode_items(chosen, job.family_settings, job.assets)
            examples = with_progress(examples, count, "items")
            for number in numbers:
                block = examples if number == numbers[-1] else islice(examples, size)
                yield number, pack_examples(list(block))

        return min(job.spec.resources["threads"], len(pieces)), encode

    def assemble(self, job: JobContext, pieces: Iterator[bytes]) -> None:
        from seqmill.data.dataset import write_packed

        write_packed(pieces, job.out)


STEP = Encode()
