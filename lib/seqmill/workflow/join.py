"""Picking up cluster jobs that another `snakemake`, perhaps a dead one, has submitted."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from seqmill.errors import UserError
from seqmill.files.atomic import write_json
from seqmill.runner.slurm import in_queue
from seqmill.store.folder import JobFolder
from seqmill.store.freshness import Freshness
from seqmill.store.job import Job
from seqmill.store.locks import is_locked

JOINED = "joined"
LONGEST_PAUSE_S = 30.0


def jobs_under_way(folders: dict[Job, JobFolder]) -> set[Job]:
    ordered = {job: folder for job, folder in folders.items() if folder.requested_by()}
    queued = in_queue(ordered.values())
    return {job for job, folder in ordered.items() if folder in queued or is_locked(folder.lock)}


def join(folder: JobFolder) -> bool:
    """Wait until the job has left the queue, and say whether it has finished."""
    pause = 1.0
    while _is_under_way(folder):
        time.sleep(pause)
        pause = min(1.2 * pause, LONGEST_PAUSE_S)
    if Freshness(folder.results).is_fresh(folder.address) and not folder.failure.exists():
        return True
    if not folder.failure.exists():
        cause = "it left the queue unfinished. Run the same command again to submit it anew."
        write_json(folder.failure, {"cause": cause, "stopped": True})
    return False


def _is_under_way(folder: JobFolder) -> bool:
    with suppress(UserError):  # A controller that does not answer may be back soon.
        return is_locked(folder.lock) or bool(in_queue([folder]))
    return True


if __name__ == "__main__":
    marker = Path(sys.argv[1])
    if not join(JobFolder(marker.parent)):
        sys.exit(1)
    marker.touch()
