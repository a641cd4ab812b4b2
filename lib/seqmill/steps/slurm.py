"""What seqmill asks SLURM itself: which jobs are in the queue, and for another allocation."""

import os
import re
import signal
import subprocess
import time
from typing import Any

from seqmill.errors import UserError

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


def queued_jobs() -> dict[str, str]:
    """The SLURM id of each waiting or running job of the pipeline, by its hash."""
    # Snakemake's plugin writes a job's rule and wildcards into its comment.
    queue = _ask("squeue", "--noheader", f"--states={ALIVE}", "--format=%i %k")
    found = re.findall(r"^(\S+) rule_\w+_wildcards_([0-9a-f]{16})$", queue, re.MULTILINE)
    return {job_hash: slurm_id for slurm_id, job_hash in found}


def is_out_of_time(resources: dict[str, Any]) -> bool:
    """Whether a SIGTERM was the warning before the time limit. `scancel` and pre-emption send
    the same signal, but the job is then no longer running."""
    if not resources["on_cluster"] or "SLURM_JOB_ID" not in os.environ:
        return False
    try:
        state, left = _ask("squeue", "-h", "-j", os.environ["SLURM_JOB_ID"], "-o", "%T %L").split()
    except ValueError:
        return False
    if state != "RUNNING" or not re.fullmatch(r"\d+:\d\d(:\d\d)?", left):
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
