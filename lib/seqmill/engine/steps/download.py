"""Fetch an address, a wheel or files from the Hugging Face hub, or take members from an archive."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.publishing import describe_files
from seqmill.errors import UserError
from seqmill.files.hub import UNKNOWN_COMMIT, fetch_from_hub, origin_of
from seqmill.files.mirror import MIRROR_VARIABLE, verified_copy
from seqmill.settings import File

BUNDLE_FILE = "bundle.json"
BUNDLED = "bundled"
"""The option that lists what a bundle says the job may fetch: some `Checksums`."""

Checksums = dict[str, str]
"""The sha256 of each file of a download, by its name."""


def commit_of(version: Checksums) -> str | None:
    """The commit at which files were fetched from the hub. A mirror may not have said."""
    commit = origin_of(Path(next(iter(version), ""))).get("commit")
    return None if commit == UNKNOWN_COMMIT else commit


def check_bundled(
    label: str, wrote: Mapping[str, Mapping[str, Any]], versions: list[Checksums], remedy: str
) -> None:
    """`wrote` describes the files as a record does. Their names are not compared, as they differ
    between the hub and a mirror."""
    found = {file["sha256"] for file in wrote.values()}
    if not any(found.issuperset(version.values()) for version in versions):
        changed = next(name for name, each in versions[0].items() if each not in found)
        raise UserError(
            f"`{label}` gives other data than the experiment was made with: {BUNDLE_FILE} lists "
            f"another checksum for {changed}. {remedy}. To use other data on purpose, give the "
            f"experiment another name, or delete {BUNDLE_FILE}."
        )


class Download(Step):
    """Planned by `plan/jobs/graph.py`, for each file that must be downloaded or unpacked."""

    name = "download"
    bulky = True
    resumes = True
    reusable = False

    def run(self, job: JobContext) -> None:
        from seqmill.files.archives import extract

        settings, bundled = job.settings, job.spec.options.get(BUNDLED, [])
        if "hf" in settings:
            commit = commit_of(bundled[0]) if len(bundled) == 1 else None
            fetch_from_hub(File(**settings | ({"revision": commit} if commit else {})), job.out)
        elif "member" in settings:
            extract(Path(settings["archive"]), settings["member"], job.out)
        else:
            self._fetch(job, bundled)
        if bundled:
            remedy = f"Put the original in {MIRROR_VARIABLE}"
            check_bundled(job.spec.label, describe_files(job.out), bundled, remedy)

    def _fetch(self, job: JobContext, bundled: list[Checksums]) -> None:
        from seqmill.files.transfer import fetch

        options = job.spec.options
        file = File(**job.settings, sha256=options.get("sha256"), name=options.get("name"))
        for checksum in (each for version in bundled for each in version.values()):
            # A bundle's checksum vouches for a file in the mirror, as the config's does.
            if not file.sha256 and verified_copy(
                vouched := file.model_copy(update={"sha256": checksum})
            ):
                file = vouched
        specs = (each.last_spec() for each in JobFolder.all_in(job.folder.results, self.name))
        urls = [spec.settings["url"] for spec in specs if spec and "url" in spec.settings]
        fetch(file, job.out, job.work / "partial", urls)


STEP = Download()
