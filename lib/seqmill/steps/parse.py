"""Read the parts of one split into items."""

from typing import TYPE_CHECKING

from seqmill.corpora import find_format
from seqmill.corpora.format import Workspace
from seqmill.progress import Progress
from seqmill.settings import File, checked, detach_files
from seqmill.step import Step, Task
from seqmill.store.code import fingerprints, is_seqmills
from seqmill.store.job import Job, hash_of

if TYPE_CHECKING:
    from seqmill.plan.corpora import Corpus
    from seqmill.plan.graph import Graph
    from seqmill.plan.listings import ListFile
    from seqmill.plan.pipeline import Pipeline


class Parse(Step):
    name = "parse"
    product = "parsed"
    bulky = True

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        return pipeline.graph.parsed_split(pipeline.variant.corpus, split)

    def plan_split(self, graph: "Graph", corpus: "Corpus", name: str) -> Job:
        """Parsing depends on no experiment, so a step of the user's can ask for it too."""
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
        # The code of a user's format is hashed, as a step's is: a mended reader must read again.
        if own := [module for module in modules if not is_seqmills(module)]:
            code = fingerprints(own).items()
            settings["code"] = hash_of({name: mark for name, mark in code if not is_seqmills(name)})
        versions = {format_name: part.version for format_name, part in split.parts}
        label = f"parse {corpus.name}.{name}"
        return graph.add(Job(self.name, versions, settings, label=label, modules=modules), files)

    def run(self, task: Task) -> None:
        from seqmill.corpora.splits import write_split

        settings = task.settings
        parts = [
            checked(find_format(part["format"]), part["settings"]) for part in settings["parts"]
        ]
        share = settings.get("share")
        write_split(
            parts,
            task.out,
            filtered=settings["filtered"],
            share=share and tuple(share),
            workspace=Workspace(task.work, task.spec.resources["threads"], _PartProgress().advance),
        )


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
