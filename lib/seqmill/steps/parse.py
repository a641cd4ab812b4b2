"""Read the parts of one split into items."""

from seqmill.corpora import FORMATS
from seqmill.corpora.format import Workspace
from seqmill.corpora.splits import write_split
from seqmill.progress import Progress
from seqmill.settings import checked
from seqmill.steps.task import Task


def run(task: Task) -> None:
    settings = task.settings
    parts = [checked(FORMATS[part["format"]], part["settings"]) for part in settings["parts"]]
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
