"""Read the parts of one split into items."""

from seqmill.corpora import FORMATS
from seqmill.corpora.splits import write_split
from seqmill.settings import checked
from seqmill.steps.task import Task


def run(task: Task) -> None:
    settings = task.settings
    parts = [checked(FORMATS[part["format"]], part["settings"]) for part in settings["parts"]]
    share = settings.get("share")
    write_split(parts, task.out, filtered=settings["filtered"], share=share and tuple(share))
