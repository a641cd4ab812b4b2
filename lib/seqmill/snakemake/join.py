"""Waits for a cluster job that another `snakemake` has submitted, even one that has since died."""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from seqmill.engine.runner import slurm
from seqmill.engine.runner.liveness import Liveness
from seqmill.engine.store.folder import INVOCATION_VARIABLE, JobFolder, invocation_lock
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.locks import is_locked, locked
from seqmill.errors import UserError
from seqmill.files.atomic import read_json_object, write_json

JOINED = "joined"
LONGEST_PAUSE_S = 30.0


def jobs_under_way(folders: Iterable[JobFolder]) -> set[str]:
    liveness = Liveness()
    return {
        folder.address
        for folder in folders
        if folder.requested_by() and (liveness.queue_entry(folder) or is_locked(folder.lock))
    }


def join(folder: JobFolder) -> bool:
    """Wait until the job has left the queue, and say whether it has finished."""
    pause = 1.0
    while _is_under_way(folder, pause):
        time.sleep(pause)
        pause = min(1.2 * pause, LONGEST_PAUSE_S)
    if Freshness(folder.results).is_fresh(folder.address) and not folder.failure.exists():
        return True
    if not folder.failure.exists():
        cause = "it left the queue unfinished. Run the same command again to submit it anew."
        write_json(folder.failure, {"cause": cause, "stopped": True})
    return False


def _is_under_way(folder: JobFolder, oldest_s: float) -> bool:
    def ask(user: int, cluster: str) -> list[slurm.QueueEntry]:
        """Each joined job has a process of its own. They share one call of `squeue`."""
        name = os.environ[INVOCATION_VARIABLE]
        path = invocation_lock(folder.results, f"{name}.queue.json")
        with locked(invocation_lock(folder.results, f"{name}.queue.lock")):
            looks = read_json_object(path)
            moment, entries = looks.get(key := f"{user} {cluster}", (0, []))
            if time.time() - moment > oldest_s:
                entries = slurm.jobs_of(user, cluster)
                write_json(path, looks | {key: (time.time(), entries)})
        return [slurm.QueueEntry(*entry) for entry in entries]

    with suppress(UserError):  # A controller that does not answer may be back soon.
        return is_locked(folder.lock) or bool(Liveness(ask).queue_entry(folder))
    return True


if __name__ == "__main__":
    marker = Path(sys.argv[1])
    if not join(JobFolder(marker.parent)):
        sys.exit(1)
    marker.touch()
