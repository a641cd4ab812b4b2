"""Read the parts of one split into items."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from seqmill.data.corpora import find_format
from seqmill.data.corpora.format import Format, Item, Workspace
from seqmill.engine.steps.step import Step
from seqmill.engine.store.code.fingerprints import fingerprints
from seqmill.engine.store.context import JobContext, Shard
from seqmill.engine.store.job import Job, hash_of
from seqmill.engine.store.shared_parse import SharedParse
from seqmill.own_code import is_seqmills
from seqmill.progress import Progress
from seqmill.settings import File, checked, detach_files
from seqmill.wording import counted

if TYPE_CHECKING:
    from seqmill.data.corpora.splits import Destination
    from seqmill.engine.plan.config.corpora import Corpus
    from seqmill.engine.plan.jobs.graph import Graph
    from seqmill.engine.plan.jobs.listings import ListFile
    from seqmill.engine.plan.jobs.pipeline import Pipeline

log = logging.getLogger(__name__)


class Parse(Step):
    name = "parse"
    product = "parsed"
    bulky = True
    shardable = True
    is_light = True

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        return pipeline.graph.parsed_split(pipeline.variant.corpus, split)

    def plan_split(self, graph: "Graph", corpus: "Corpus", name: str) -> Job:
        """Parsing depends on no experiment, so a step of the user's can ask for it too."""
        job = self._job(graph, corpus, name)
        if corpus.splits[name].share:
            others = (self._job(graph, corpus, other) for other in corpus.splits if other != name)
            job.options["other_splits"] = [other.address for other in others]
        return job

    def _job(self, graph: "Graph", corpus: "Corpus", name: str) -> Job:
        split, parts = corpus.splits[name], []
        files: dict[str, File | ListFile] = {}
        for index, (format_name, part) in enumerate(split.parts):
            plain, own_files = detach_files(part, f"{index}.")
            parts.append({"format": format_name, "settings": plain})
            files |= graph.with_lists(part, own_files, f"{index}.")
        settings = {"parts": parts, "filtered": split.filtered}
        if split.share:
            settings["share"] = list(split.share)
        modules = tuple(type(part).__module__ for _, part in split.parts)
        # The code of a user's format is hashed, like that of a step, so a fixed reader parses
        # again.
        if own := [module for module in modules if not is_seqmills(module)]:
            code = fingerprints(own).items()
            settings["code"] = hash_of({name: mark for name, mark in code if not is_seqmills(name)})
        versions = {format_name: part.version for format_name, part in split.parts}
        label = f"parse {corpus.name}.{name}"
        return graph.add(Job(self.name, versions, settings, label=label, modules=modules), files)

    def most_shards(self, job: Job) -> float:
        """At most one shard per part. A corpus that seqmill divides itself is read by a single
        job."""
        return 1 if "share" in job.settings else len(job.settings["parts"])

    def run(self, context: JobContext) -> None:
        from seqmill.data.corpora.splits import SUMMARY, Destination, ParsedSplit

        if context.shard:
            self._copy_parts(context, context.shard)
            return
        if not (partners := context.spec.options.get("other_splits")):
            self._parse(context, [])
            return
        shared = SharedParse(context.folder, context.spec, partners)
        with shared.turn():
            if shared.take(context.out):
                items = len(ParsedSplit(context.out, Item))
                log.info(
                    f"kept {counted(items, 'item')}, which the job of another split has already "
                    "parsed"
                )
                return
            waiting, others = shared.waiting(), {}
            for address, spec in waiting.items():
                repeats = [part["settings"].get("repeat", 1) for part in spec.settings["parts"]]
                others[address] = Destination(
                    context.work / address, spec.settings["share"], repeats
                )
            self._parse(context, list(others.values()))
            for address, other in others.items():
                # A split with no summary is empty. Its own job will report that.
                if (other.folder / SUMMARY).exists():
                    shared.give(address, waiting[address], other.folder)

    def merge(self, context: JobContext, shards: list[Path]) -> None:
        from seqmill.data.corpora.part_copies import copied_batches
        from seqmill.data.corpora.splits import write_split

        parts = _parts(context)
        folders = iter([shards[index % len(shards)] / str(index) for index in range(len(parts))])
        write_split(
            parts,
            context.out,
            filtered=context.settings["filtered"],
            read_part=lambda part, _, *counts: copied_batches(next(folders), part, *counts),
        )

    def _copy_parts(self, context: JobContext, shard: Shard) -> None:
        from seqmill.data.corpora.part_copies import copy_part

        for index, part in list(enumerate(_parts(context)))[shard.number :: shard.of]:
            copy_part(
                part, context.settings["filtered"], _workspace(context), context.out / str(index)
            )

    def _parse(self, context: JobContext, others: "list[Destination]") -> None:
        from seqmill.data.corpora.splits import write_split

        write_split(
            _parts(context),
            context.out,
            filtered=context.settings["filtered"],
            share=context.settings.get("share"),
            workspace=_workspace(context),
            others=others,
        )


def _parts(context: JobContext) -> list[Format]:
    return [
        checked(find_format(part["format"]), part["settings"]) for part in context.settings["parts"]
    ]


def _workspace(context: JobContext) -> Workspace:
    addresses = context.spec.inputs
    downloads = [
        out for role, out in context.inputs.items() if addresses[role].startswith("download/")
    ]
    threads = context.spec.resources["threads"]
    return Workspace(context.work, threads, _PartProgress().advance, downloaded=tuple(downloads))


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
