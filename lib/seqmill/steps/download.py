"""Fetch an address, a wheel or files from the Hugging Face hub, or take members from an archive."""

from pathlib import Path

from seqmill.settings import File
from seqmill.step import Step, Task


class Download(Step):
    """Planned by `plan/graph.py`, for each file that must be downloaded or unpacked."""

    name = "download"
    bulky = True
    resumes = True
    reusable = False

    def run(self, task: Task) -> None:
        from seqmill.files.archives import extract
        from seqmill.files.hub import fetch_from_hub
        from seqmill.files.transfer import fetch

        settings, options = task.settings, task.spec.options
        if "hf" in settings:
            fetch_from_hub(File(**settings), task.out)
        elif "member" in settings:
            extract(Path(settings["archive"]), settings["member"], task.out)
        else:
            file = File(**settings, sha256=options.get("sha256"), name=options.get("name"))
            fetch(file, task.out, task.work / "partial")


STEP = Download()
