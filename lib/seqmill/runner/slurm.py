"""What seqmill asks SLURM itself: which jobs are in the queue, and for another allocation."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable
from typing import Any

from seqmill.errors import UserError
from seqmill.store.folder import JobFolder

# SLURM looks at time limits twice a minute, so its warning may come this much too early.
WARNING_SLACK_S = 90
ALIVE = "PENDING,CONFIGURING,RUNNING,SUSPENDED,COMPLETING"


def _ask(*command: str) -> str:
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"cannot run SLURM's {command[0]}: {error}") from None
    if answer.returncode:
        raise UserError(f"{command[0]} failed: {answer.stderr.strip()}")
    return answer.stdout


def check_installed() -> None:
    if missing := [name for name in ("sbatch", "squeue") if not shutil.which(name)]:
        raise UserError(
            f"SLURM's `{missing[0]}` is not on the PATH. Run this on a cluster's login node, or "
            "use `--cores N` in place of `--profile slurm` to compute on this machine."
        )


def job_name(invocation: str) -> str:
    return f"seqmill-{invocation}"


def job_states(name: str) -> dict[str, str]:
    """The state of each job of this name that SLURM remembers, by its id."""
    return dict(line.split() for line in _queue("%i %T", "--states=all", f"--name={name}"))


def cancel(name: str) -> None:
    _ask("scancel", f"--name={name}")


def in_queue(folders: Iterable[JobFolder]) -> set[JobFolder]:
    """Those of the folders with an open spec that waits or runs on the cluster."""
    specs = {
        (job_name(invocation), folder.path.name): folder
        for folder in folders
        for invocation in folder.requested_by()
    }
    # Snakemake's plugin ends a job's comment with its wildcards, which here is its hash. Another
    # store may queue the same hash, but not under the same name.
    lines = _queue("%j %k", f"--states={ALIVE}") if specs else []
    queued = {(line.partition(" ")[0], line.rpartition("_")[2]) for line in lines}
    return {folder for spec, folder in specs.items() if spec in queued}


def _queue(columns: str, *filters: str) -> list[str]:
    return _ask("squeue", "--all", "--noheader", f"--format={columns}", *filters).splitlines()


def describe_allocation() -> str:
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES") if "SLURM_JOB_GPUS" in os.environ else None
    job, node = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURMD_NODENAME")
    return f"SLURM job {job} on {node}, with " + (f"GPU {gpus}" if gpus else "no GPU")


def is_out_of_time(resources: dict[str, Any]) -> bool:
    """Whether a SIGTERM was the warning before the time limit. `scancel` and pre-emption send
    the same signal, but the job is then no longer running."""
    if not resources["on_cluster"] or "SLURM_JOB_ID" not in os.environ:
        return False
    try:
        [left] = _queue("%L", "--states=RUNNING", f"--jobs={os.environ['SLURM_JOB_ID']}")
    except ValueError:  # It is not running, or SLURM does not answer.
        return False
    if left == "INVALID":  # Past the limit, which a site may tolerate for a while.
        return True
    if not re.fullmatch(r"\d+:\d\d(:\d\d)?", left):
        return False
    seconds = sum(int(part) * 60**place for place, part in enumerate(reversed(left.split(":"))))
    return seconds <= resources["grace_s"] + WARNING_SLACK_S


def requeue() -> str:
    """Put this job back into the queue under the same id. Returns only if SLURM refuses."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        _ask("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
    except UserError as refusal:
        return str(refusal)
    time.sleep(300)  # SLURM ends this process. To exit first would count as a failure.
    return "the job was not ended"
