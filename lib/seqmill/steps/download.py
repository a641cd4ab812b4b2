"""Fetch an address or a wheel, or take members from an archive."""

from pathlib import Path

from seqmill.files.archives import extract
from seqmill.files.transfer import fetch
from seqmill.settings import File
from seqmill.steps.task import Task


def run(task: Task) -> None:
    settings, options = task.settings, task.spec.options
    if "member" in settings:
        extract(Path(settings["archive"]), settings["member"], task.out)
    else:
        file = File(**settings, sha256=options.get("sha256"), name=options.get("name"))
        fetch(file, task.out, task.work / "partial")
