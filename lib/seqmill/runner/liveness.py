"""Whether anything is still going to work on a job."""

from seqmill.errors import UserError
from seqmill.runner.slurm import in_queue
from seqmill.store.folder import JobFolder, invocation_lock
from seqmill.store.locks import is_locked


def is_awaited(folder: JobFolder, *, if_unknown: bool = False) -> bool:
    """Whether the job runs, or something that is still alive is going to run it.

    `if_unknown` is the answer for a cluster job where SLURM cannot be asked.
    """
    results, invocations = folder.results, folder.requested_by()
    locks = [folder.lock, *(invocation_lock(results, name) for name in invocations)]
    if any(map(is_locked, locks)):
        return True
    try:
        on_cluster = bool(invocations) and folder.spec(invocations[0]).resources["on_cluster"]
        return on_cluster and bool(in_queue([folder]))
    except UserError:
        return if_unknown
