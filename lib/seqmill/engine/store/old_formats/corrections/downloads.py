"""The downloads that releases up to 0.2.0 may have got wrong."""

import re
from functools import lru_cache
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.old_formats.corrections.stored import Check


@lru_cache(maxsize=1024)
def _copied_from(folder: JobFolder) -> PurePosixPath | None:
    """The mirror's file that the job's log names last."""
    log = folder.log.read_text("utf-8", "replace") if folder.log.exists() else ""
    sources = re.findall(r"Copying (.+) from the mirror|Downloading ", log)
    return PurePosixPath(sources[-1]) if sources and sources[-1] else None


def _in_same_folder(copy: PurePosixPath, spec: JobSpec | None) -> bool:
    address = PurePosixPath(unquote(urlsplit(spec.settings.get("url", "") if spec else "").path))
    return address.parent.name == copy.parent.name


def _one_file_for_two_addresses(folder: JobFolder, spec: JobSpec) -> str | None:
    """They took any file of the mirror that had the last part of the address as its name."""
    if "url" not in spec.settings or spec.options.keys() & {"sha256", "name"}:
        return None
    if not (copy := _copied_from(folder)):
        return None
    downloads = JobFolder.all_in(folder.results, folder.step)
    rivals = [each for each in downloads if each != folder and _copied_from(each) == copy]
    is_the_owner = _in_same_folder(copy, spec) and not any(
        _in_same_folder(copy, rival.last_spec()) for rival in rivals
    )
    if rivals and not is_the_owner:
        return "it took one file of the mirror for two addresses"
    return None


CHECKS: dict[str, Check] = {"download": _one_file_for_two_addresses}
