"""Runs one job: once, under its lock, and so that `out/` is never half a result."""

import errno
import logging
import os
import secrets
import shutil
import signal
import time
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from seqmill.errors import Interrupted, UserError
from seqmill.files.atomic import link, write_json
from seqmill.runner import slurm
from seqmill.runner.gpus import claim_gpus
from seqmill.runner.logs import job_log
from seqmill.runner.preflight import check_files, check_inputs, check_libraries
from seqmill.steps import STEPS
from seqmill.steps.task import Task
from seqmill.store.code import fingerprints
from seqmill.store.digests import sha256
from seqmill.store.folder import JobFolder, Record
from seqmill.store.job import JobSpec, hash_of
from seqmill.store.locks import locked

log = logging.getLogger(__name__)


def run_job(folder: JobFolder, invocation: str | None, threads: int) -> bool:
    """Carry out an invocation's spec. If that fails, leave the cause for the workflow to show."""
    spec = folder.spec(invocation)
    spec = replace(spec, resources={**spec.resources, "threads": threads})
    signal.signal(signal.SIGTERM, _interrupt)
    with job_log(folder.log, spec.label):
        if spec.resources["on_cluster"] and "SLURM_JOB_ID" in os.environ:
            log.info(slurm.describe_allocation())
        try:
            carry_out(folder, spec)
        except (Exception, KeyboardInterrupt) as error:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            stopped = isinstance(error, Interrupted | KeyboardInterrupt)
            cause = _after_stop(spec, error) if stopped else explain(error)
            is_bug = not stopped and not isinstance(error, UserError | OSError)
            log.error(cause, exc_info=is_bug, extra={"log_file_only": True})
            failure = {"cause": cause, "stopped": stopped}
            try:
                write_json(folder.failure, failure)
            except OSError:  # The disk is full, so the terminal is all there is.
                log.error(cause)
            return False
    if invocation:
        folder.spec_path(invocation).unlink(missing_ok=True)
    return True


def carry_out(folder: JobFolder, spec: JobSpec) -> bool:
    """Make the job fresh, and say whether that took any work."""
    with locked(folder.lock, waiting="another process is running this job; waiting for it"):
        folder.failure.unlink(missing_ok=True)
        if is_needed := not _is_done(folder, spec):
            _compute(folder, spec)
        folder.done.touch()
    return is_needed


def explain(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"no room to write {error.filename or 'the result'}: {error.strerror}. Finished "
            "results and the last checkpoint are whole. Free some space and run the command again."
        )
    return f"{type(error).__name__}: {error}"


def _interrupt(number: int, frame: object) -> None:
    raise Interrupted


def _after_stop(spec: JobSpec, error: BaseException) -> str:
    if not slurm.is_out_of_time(spec.resources):
        return "it was stopped by a signal. Run the same command again to go on."
    remedy = f"Raise `resources.{spec.step}.runtime`."
    if not (isinstance(error, Interrupted) and error.advanced):
        return f"it reached its time limit with no progress saved. {remedy}"
    log.info("the time limit is near, so the job goes back into the queue")
    refusal = slurm.requeue()
    return f"it reached its time limit and could not requeue itself ({refusal}). {remedy}"


def _is_done(folder: JobFolder, spec: JobSpec) -> bool:
    record = folder.record()
    if record is None or spec.forced_by not in (None, record.forced_by):
        return False
    inputs = {address: folder.sibling(address).record() for address in record.read}
    return (
        all(not now or now.digest == record.read[address] for address, now in inputs.items())
        and record.has_checksum(spec.options.get("sha256"))
        and folder.is_whole(record)
    )


def _compute(folder: JobFolder, spec: JobSpec) -> None:
    started = time.monotonic()
    read, code = check_inputs(folder, spec), fingerprints(spec.modules)
    check_files(folder, spec)
    home = _home(folder, spec)
    attempt = _open_work(folder, spec, home, read, code)
    task = Task(folder, spec)
    with ExitStack() as claims:
        claim_gpus(spec.resources, claims)
        check_libraries(spec)
        if spec.step == "train" and spec.resources["processes"] > 1:
            from seqmill.runner.torchrun import run_in_processes

            run_in_processes(task)
        else:
            import_module(f"seqmill.steps.{spec.step}").run(task)
    check_files(folder, spec, quiet=True)  # An edit while the job ran may have reached it.

    wrote = {
        path.relative_to(task.out).as_posix(): {"size": path.stat().st_size, "sha256": sha256(path)}
        for path in sorted(task.out.rglob("*"))
        if path.is_file()
    }
    seconds = round(time.monotonic() - started, 2)
    record = Record(hash_of(wrote), read, wrote, code, attempt, spec.forced_by, seconds)
    if STEPS[spec.step].bulky and not spec.forced_by:
        _check_rebuilt_alike(spec, folder.record(), record)
    folder.publish(home / "work" / "out", home, record)
    for leftover in ("work", "work.old"):
        shutil.rmtree(home / leftover, ignore_errors=True)
    if folder.work.is_symlink():
        folder.work.unlink()
    log.info(f"finished in {seconds:,.1f} s", extra={"log_file_only": True})


def _check_rebuilt_alike(spec: JobSpec, before: Record | None, now: Record) -> None:
    """Purged data that comes back different would retrain models, which only a user may ask for."""
    if not before or before.read != now.read or not before.has_checksum(spec.options.get("sha256")):
        return
    if before.digest != now.digest:
        raise UserError(
            "its result was purged, and now comes out different: its source, the code or a library "
            f"has changed. To accept that, and redo all that depends on it, add `-R {spec.step}`."
        )


def _home(folder: JobFolder, spec: JobSpec) -> Path:
    """The folder that really holds `work/` and `out/`."""
    scratch = os.environ.get("SEQMILL_SCRATCH")
    if not (scratch and STEPS[spec.step].bulky):
        return folder.path
    # Each store has its own corner, because only a store's own locks protect its jobs.
    store = hash_of(str(folder.path.resolve().parent.parent))
    return Path(scratch).expanduser().absolute() / f"store-{store}" / spec.step / folder.path.name


def _open_work(
    folder: JobFolder, spec: JobSpec, home: Path, read: dict[str, str], code: dict[str, str]
) -> str:
    """Prepare `work/`, and return the id of the attempt that it belongs to."""
    work = home / "work"
    if folder.work.is_symlink():
        folder.work.unlink()
    if home != folder.path:
        shutil.rmtree(folder.work, ignore_errors=True)
        link(folder.work, work)

    attempt: dict[str, Any] | None = folder.attempt()
    if attempt and STEPS[spec.step].resumes and _may_resume(attempt, spec, read, code):
        if attempt["code"] != code:
            log.warning(f"the code has changed since this job began; `-R {spec.step}` restarts it")
        shutil.rmtree(work / "out", ignore_errors=True)
    else:
        if attempt and STEPS[spec.step].resumes:
            log.info(f"starting afresh; an unfinished attempt is kept in {home / 'work.old'}")
        if work.exists():
            shutil.rmtree(home / "work.old", ignore_errors=True)
            work.rename(home / "work.old")
        attempt = {"id": secrets.token_hex(8), "read": read, "forced_by": spec.forced_by}
        write_json(work / "attempt.json", {**attempt, "code": code})
    (work / "out").mkdir()
    return attempt["id"]


def _may_resume(
    attempt: dict[str, Any], spec: JobSpec, read: dict[str, str], code: dict[str, str]
) -> bool:
    if attempt["read"] != read:
        return False
    # To repeat the command of an interrupted forced run goes on with it, unless the code changed.
    is_repeated = attempt["forced_by"] is not None and attempt["code"] == code
    return spec.forced_by in (None, attempt["forced_by"]) or is_repeated
