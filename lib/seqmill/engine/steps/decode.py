"""Write a model's output for one split, in the order of its input."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pkgutil import resolve_name
from typing import TextIO

import msgspec

from seqmill.engine.steps.piecewise import Choice, PiecewiseStep, Worker
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.old_formats.corrections.models import divergence_behind
from seqmill.engine.trained.folder import RESCORER
from seqmill.errors import UserError
from seqmill.progress import Progress
from seqmill.tasks.outputs import FIRST_PASS
from seqmill.training.divergence import REMEDY, TO_USE_IT

log = logging.getLogger(__name__)


class Decode(PiecewiseStep):
    name = "decode"
    product = "decoded"
    reads = {"parsed": "parsed.{split}", "encoded": "encoded.{split}", "model": "model"}
    one_result_per = "decoded split"
    family_parts = ("model", "search")
    always_links = ("{split}.hyp",)
    gpu = True
    memory_mb = 8192
    rescoring = "seqmill.engine.trained.rescorer:SplitRescoring"
    """Code of the jobs that score the n-best lists of another."""

    def prepare_workers(self, job: JobContext) -> tuple[int, Worker]:
        """One process for each GPU, or else for each core. Each computes on a single thread, so
        that not even rounding depends on their number."""
        from seqmill.data.corpora.splits import ParsedSplit
        from seqmill.data.dataset import Dataset
        from seqmill.engine.trained.model import TrainedModel
        from seqmill.models.hardware.devices import describe_device, open_device
        from seqmill.search.search import SplitSearch

        model = job.spec.inputs.get("model")
        how = model and divergence_behind(job.folder.sibling(model))
        if how and not job.settings.get("may_diverge"):
            raise UserError(f"the model's training diverged: {how}. {REMEDY} {TO_USE_IT}")
        resources = job.spec.resources
        on_cpu, gpus = resources["device"] == "cpu", math.ceil(resources["gpus"])

        @cache
        def open_search(gpu: int) -> SplitSearch:
            device = open_device(resources["device"], 1, gpu, gpus, min(resources["gpus"], 1))
            log.info(f"device: {describe_device(device)}")
            items = ParsedSplit(job.inputs["parsed"], job.family.item)
            if first_pass := job.inputs.get(FIRST_PASS):
                rescoring = resolve_name(self.rescoring)
                return rescoring(job.inputs[RESCORER], device, first_pass, len(items))
            trained = TrainedModel(job.inputs["model"], device, job.settings["sections"])
            return SplitSearch(trained.search({}), items, Dataset(job.inputs["encoded"]))

        def decode(worker: int, choose: Choice) -> Iterator[tuple[int, bytes]]:
            search, progress, done = open_search(0 if on_cpu else worker), Progress("items"), 0
            numbers = choose(range(len(search.batches)))
            total = sum(len(search.batches[number]) for number in numbers)
            for number, texts in zip(numbers, search.texts(numbers), strict=True):
                yield number, msgspec.msgpack.encode(texts)
                done += len(texts)
                progress.advance(done / total, done)

        # On the CPU, the model is loaded once and the forked processes share it. On GPUs each loads
        # its own, as CUDA must not be initialised before a fork.
        if on_cpu:
            return min(resources["threads"], len(open_search(0).batches)), decode
        return gpus, decode

    def assemble(self, job: JobContext, pieces: Iterator[bytes]) -> None:
        from seqmill.data.corpora.splits import ParsedSplit

        waiting: dict[int, dict[str, str]] = {}  # Batches hold their items out of order.
        with ExitStack() as stack:
            files: dict[str, TextIO] = {}
            written = 0
            for piece in pieces:
                waiting |= msgspec.msgpack.decode(piece)
                while written in waiting:
                    for suffix, text in waiting.pop(written).items():
                        if suffix not in files:
                            path = job.out / suffix
                            files[suffix] = stack.enter_context(path.open("w", encoding="utf-8"))
                        files[suffix].write(text)
                    written += 1
        if waiting or written != len(ParsedSplit(job.inputs["parsed"], job.family.item)):
            raise UserError(
                "the job's saved batches do not hold each item exactly once. Redo the step with "
                "`-R decode`."
            )


STEP = Decode()
