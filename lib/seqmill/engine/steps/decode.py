"""Write a model's output for one split, in the order of its input."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import msgspec

from seqmill.data.part import Preparation
from seqmill.engine.steps.piecewise import Choice, PiecewiseStep, Worker
from seqmill.engine.steps.prepare import Prepare
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.corrections.models import divergence_behind
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import Job
from seqmill.errors import UserError
from seqmill.progress import Progress
from seqmill.tasks.given_outputs import OutputsJob, take_outputs
from seqmill.training.divergence import REMEDY, TO_USE_IT

if TYPE_CHECKING:
    from seqmill.engine.plan.jobs.pipeline import Pipeline

log = logging.getLogger(__name__)


class Decode(PiecewiseStep):
    name = "decode"
    product = "decoded"
    reads = {"parsed": "parsed.{split}", "encoded": "encoded.{split}", "model": "model"}
    family_parts = ("model", "search")
    always_links = ("{split}.hyp",)
    gpu = True
    memory_mb = 8192

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        splits = pipeline.variant.keys.outputs or pipeline.variant.corpus.splits
        return [split for split in splits if split != "train"]

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        variant = pipeline.variant
        if not variant.keys.outputs:
            inputs = {
                role: pipeline.job(name.format(split=split)) for role, name in self.reads.items()
            }
            # Hashed, so that the outputs of a diverged model are served only while it is set.
            trained = [variant.settings, *(member.settings for member in variant.members)]
            may_diverge = any(each.train.may_diverge for each in trained)
            more: dict[str, Any] = {"may_diverge": True} if may_diverge else {}
            job = pipeline.family_job(self, self.subject(pipeline, split), inputs, **more)
            job.options["searches_on_cpu"] = variant.family.method.runs_on_cpu(variant.settings)
            return job
        if split not in variant.keys.outputs:
            raise UserError(f"`{variant.name}` has no `outputs` for the split `{split}`")
        # Planned as a preparation, because copying given outputs needs neither a model nor a GPU.
        given = OutputsJob(file=variant.keys.outputs[split], split=split)
        preparation = Preparation("outputs", take_outputs, given)
        inputs, label = (
            {"parsed.items": pipeline.job(f"parsed.{split}")},
            f"outputs {variant.name} {split}",
        )
        return Prepare().plan_preparation(
            pipeline.graph, preparation, inputs, variant.family, label
        )

    def prepare_workers(self, context: JobContext) -> tuple[int, Worker]:
        """One process for each GPU, or else for each core. Each computes on a single thread, so
        that not even rounding depends on their number."""
        from seqmill.data.corpora.splits import ParsedSplit
        from seqmill.data.dataset import Dataset
        from seqmill.engine.trained.model import TrainedModel
        from seqmill.models.hardware.devices import describe_device, open_device
        from seqmill.search.search import SplitSearch

        how = divergence_behind(context.folder.sibling(context.spec.inputs["model"]))
        if how and not context.settings.get("may_diverge"):
            raise UserError(f"the model's training diverged: {how}. {REMEDY} {TO_USE_IT}")
        resources = context.spec.resources
        on_cpu = resources["device"] == "cpu"

        @cache
        def open_search(gpu: int) -> SplitSearch:
            device = open_device(resources["device"], 1, gpu, resources["gpus"])
            log.info(f"device: {describe_device(device)}")
            model = TrainedModel(context.inputs["model"], device, context.settings["sections"])
            items = ParsedSplit(context.inputs["parsed"], context.family.item)
            return SplitSearch(model.search({}), items, Dataset(context.inputs["encoded"]))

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
        return resources["gpus"], decode

    def assemble(self, context: JobContext, pieces: Iterator[bytes]) -> None:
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
                            path = context.out / suffix
                            files[suffix] = stack.enter_context(path.open("w", encoding="utf-8"))
                        files[suffix].write(text)
                    written += 1
        if waiting or written != len(ParsedSplit(context.inputs["parsed"], context.family.item)):
            raise UserError(
                "the job's saved batches do not hold each item exactly once. Redo the step with "
                "`-R decode`."
            )


def decoding_beside(model: Path) -> dict[str, Any] | None:
    """If `results/experiments/<name>/model` links to a package job's own result, as it always did
    up to release 0.2.0, the sections with which the outputs beside it were decoded."""
    if model.is_symlink() and JobFolder.holding(model):
        for job in filter(None, map(JobFolder.holding, model.parent.glob("*.hyp"))):
            spec = job.last_spec()
            if spec and job.sibling(spec.inputs.get("model", "")) == JobFolder.holding(model):
                return JobContext(job, spec).settings["sections"]
    return None


STEP = Decode()
