"""Read the parts of one split into items."""

import logging
from functools import partial
from pathlib import Path

from seqmill.data.corpora import find_format
from seqmill.data.corpora.format import Format, Item, Workspace
from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.job import Job
from seqmill.engine.store.shared_parse import SharedParse
from seqmill.progress import Progress
from seqmill.settings import checked
from seqmill.wording import counted

log = logging.getLogger(__name__)


class Parse(Step):
    name = "parse"
    product = "parsed"
    bulky = True
    shardable = True
    is_light = True

    def most_shards(self, job: Job) -> float:
        """At most one shard per part. A corpus that seqmill divides itself is read by a single
        job."""
        return 1 if "share" in job.settings else len(job.settings["parts"])

    def run(self, job: JobContext) -> None:
        from seqmill.data.corpora.part_copies import copy_part
        from seqmill.data.corpora.splits import SUMMARY, Destination, ParsedSplit, write_split

        parts, filtered = _parts(job), job.settings["filtered"]
        if job.shard:
            for index, part in list(enumerate(parts))[job.shard.number :: job.shard.of]:
                copy_part(part, filtered, _workspace(job), job.out / str(index))
            return
        share, workspace = job.settings.get("share"), _workspace(job)
        parse = partial(
            write_split, parts, job.out, filtered=filtered, share=share, workspace=workspace
        )
        if not (partners := job.spec.options.get("other_splits")):
            parse()
            return
        shared = SharedParse(job.folder, job.spec, partners)
        with shared.turn():
            if shared.take(job.out):
                items = len(ParsedSplit(job.out, Item))
                log.info(
                    f"kept {counted(items, 'item')}, which the job of another split has already "
                    "parsed"
                )
                return
            waiting, others = shared.waiting(), {}
            for address, spec in waiting.items():
                repeats = [part["settings"].get("repeat", 1) for part in spec.settings["parts"]]
                others[address] = Destination(job.work / address, spec.settings["share"], repeats)
            parse(others=list(others.values()))
            for address, other in others.items():
                # A split with no summary is empty. Its own job will report that.
                if (other.folder / SUMMARY).exists():
                    shared.give(address, waiting[address], other.folder)

    def merge(self, job: JobContext, shards: list[Path]) -> None:
        from seqmill.data.corpora.part_copies import copied_batches
        from seqmill.data.corpora.splits import write_split

        parts = _parts(job)
        folders = iter([shards[index % len(shards)] / str(index) for index in range(len(parts))])
        write_split(
            parts,
            job.out,
            filtered=job.settings["filtered"],
            read_part=lambda part, _, *counts: copied_batches(next(folders), part, *counts),
        )


def _parts(job: JobContext) -> list[Format]:
    return [
        checked(find_format(part["format"]), part["settings"]) for part in job.settings["parts"]
    ]


def _workspace(job: JobContext) -> Workspace:
    addresses = job.spec.inputs
    downloads = [out for role, out in job.inputs.items() if addresses[role].startswith("download/")]
    threads = job.spec.resources["threads"]
    return Workspace(job.work, threads, _PartProgress().advance, downloaded=tuple(downloads))


class _PartProgress:
    """A progress display that starts anew with each part."""

    def __init__(self) -> None:
        self._progress, self._lines = Progress("lines"), 0

    def advance(self, fraction: float, lines: int) -> None:
        if lines < self._lines:
            self._progress = Progress("lines")
        self._lines = lines
        self._progress.advance(fraction, lines)


STEP = Parse()
