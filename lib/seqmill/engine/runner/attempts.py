"""Manages `work/`, the folder of a job's current attempt: where it is, and whether to resume it."""

import logging
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

from seqmill.engine.steps import STEPS
from seqmill.engine.store.code.release import this_release
from seqmill.engine.store.folder import JobFolder, scratch_name
from seqmill.engine.store.index import content_key, jobs_with_key, stored_key
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.provenance import Edits, Sources, copy_provenances, provenances_of_attempt
from seqmill.files.atomic import link, link_or_copy, write_json

log = logging.getLogger(__name__)


def home_of(folder: JobFolder, spec: JobSpec) -> Path:
    """The folder that really holds `work/` and `out/`."""
    scratch = os.environ.get("SEQMILL_SCRATCH")
    if not (scratch and STEPS[spec.step].bulky):
        return folder.path
    return Path(scratch).expanduser().absolute() / scratch_name(folder.results) / folder.address


def open_attempt(folder: JobFolder, spec: JobSpec, read: dict[str, str], sources: Sources) -> str:
    """Prepare `work/`, and return the id of the attempt that it belongs to."""
    step, work = STEPS[spec.step], _link_work(folder, spec)
    attempt = folder.attempt() if step.resumes else None
    new: dict[str, Any] = {
        "id": secrets.token_hex(8),
        "read": read,
        "forced_by": spec.forced_by,
        "code": sources.code,
        "release": spec.release or this_release(),
    }
    if step.resumes and not attempt and not spec.forced_by:
        attempt = new if _is_damaged(folder) else _copy_attempt(folder, spec, read, sources, work)
    if attempt and _may_resume(attempt, spec, read, sources) and _holds(folder, attempt, sources):
        shutil.rmtree(work / "out", ignore_errors=True)
    else:
        if attempt:
            log.info(f"starting afresh; an unfinished attempt is kept in {work}.old")
        _set_aside(work)
        attempt = new
    attempt["threads"] = spec.resources["threads"]
    write_json(work / "attempt.json", attempt, durable=step.resumes)
    (work / "out").mkdir()
    return attempt["id"]


def open_empty_work(folder: JobFolder, spec: JobSpec) -> Path:
    """An empty `work/out/`, for a result that is not computed."""
    work = _link_work(folder, spec)
    _set_aside(work)
    (work / "out").mkdir(parents=True)
    return work / "out"


def _link_work(folder: JobFolder, spec: JobSpec) -> Path:
    work = home_of(folder, spec) / "work"
    if folder.work.is_symlink():
        folder.work.unlink()
    if work != folder.work:
        shutil.rmtree(folder.work, ignore_errors=True)
        link(folder.work, work)
    return work


def _set_aside(work: Path) -> None:
    if work.exists():
        shutil.rmtree(work.with_name("work.old"), ignore_errors=True)
        work.rename(work.with_name("work.old"))


def _may_resume(
    attempt: dict[str, Any], spec: JobSpec, read: dict[str, str], sources: Sources
) -> bool:
    has_same_code = attempt["code"] == sources.code
    if attempt["read"] != read or not (has_same_code or STEPS[spec.step].resumes_under_other_code):
        return False
    # Repeating an interrupted `-R` command resumes its attempt, unless the code has changed.
    is_repeated = attempt["forced_by"] is not None and has_same_code
    return spec.forced_by in (None, attempt["forced_by"]) or is_repeated


def _holds(folder: JobFolder, attempt: dict[str, Any], sources: Sources) -> bool:
    """Whether the attempt began with the same code and files."""
    return not Edits(folder.results).fewest(provenances_of_attempt(folder, attempt), sources)


def _is_damaged(folder: JobFolder) -> bool:
    """A training's damaged attempt.json is rebuilt, so that its checkpoints are not lost."""
    if not (folder.step == "train" and (folder.work / "attempt.json").exists()):
        return False
    log.warning(f"{folder.work / 'attempt.json'} is damaged. The job resumes from its last state.")
    return True


def _copy_attempt(
    folder: JobFolder, spec: JobSpec, read: dict[str, str], sources: Sources, work: Path
) -> dict[str, Any] | None:
    """Copy the unfinished attempt of a job with the same settings and input data. So an upstream
    edit that does not change the data does not restart an interrupted training."""
    key = content_key(spec, read)
    last_begun = {
        equivalent: (equivalent.work / "attempt.json").stat().st_mtime
        for equivalent in (jobs_with_key(folder, key) if STEPS[spec.step].reusable else ())
        if (attempt := equivalent.attempt())
        and stored_key(equivalent, attempt["read"]) == key
        and _holds(equivalent, attempt, sources)
    }
    if not last_begun:
        return None
    equivalent = max(last_begun, key=last_begun.__getitem__)
    log.info(f"resuming from the unfinished {equivalent.address}, which has the same data")
    _set_aside(work)
    left_out = shutil.ignore_patterns("attempt.json", "out", "*.lock*")
    shutil.copytree(equivalent.work, work, ignore=left_out, copy_function=_share_or_copy)
    copy_provenances(equivalent, folder)
    return {**(equivalent.attempt() or {}), "read": read, "forced_by": None}


def _share_or_copy(source: str, destination: str) -> None:
    """Hard-link checkpoints, which are never modified in place. Copy other files, which may be."""
    (link_or_copy if source.endswith(".safetensors") else shutil.copyfile)(source, destination)
