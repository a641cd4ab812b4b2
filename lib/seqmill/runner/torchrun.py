"""Training in several processes: the runner's side, and, run as a module, each process's side."""

import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from seqmill.errors import Interrupted, UserError, explain
from seqmill.files.atomic import read_json, write_json
from seqmill.own_code import allow_own_modules
from seqmill.runner.logs import job_log
from seqmill.step import Task
from seqmill.steps import STEPS
from seqmill.store.folder import JobFolder
from seqmill.store.frozen import import_from_copies
from seqmill.store.job import JobSpec
from seqmill.training.stopping import StopRequest

SPEC_FILE, OUTCOMES = "order.json", "outcome-{}.json"


def run_in_processes(task: Task) -> None:
    write_json(task.work / SPEC_FILE, asdict(task.spec))
    for earlier in task.work.glob(OUTCOMES.format("*")):
        earlier.unlink()
    processes = task.spec.resources["processes"]
    command = [
        *(sys.executable, "-P", "-m", "torch.distributed.run", "--standalone"),
        *("--local-addr=127.0.0.1", f"--nproc-per-node={processes}", "--no-python"),
        *(sys.executable, "-P", "-m", __name__, str(task.folder.path)),
    ]
    with StopRequest() as stop, task.folder.log.open("ab") as log_file:
        # torchrun's own reports go to the log. The processes write to the terminal by stdout.
        torchrun = subprocess.Popen(command, stdout=sys.stderr, stderr=log_file)
        forwarded = False
        while not _has_ended(torchrun):
            if stop.is_made() and not forwarded:
                forwarded = _stop_trainers(torchrun)

    outcomes = [read_json(task.work / OUTCOMES.format(rank)) or {} for rank in range(processes)]
    # When one process fails, the others only lose their connection to it.
    for outcome in sorted(outcomes, key=lambda outcome: not outcome.get("expected")):
        if "error" in outcome and (outcome["expected"] or not stop.is_made()):
            raise UserError(outcome["error"])
    if outcomes[0].get("finished"):
        return
    if stop.is_made() or (torchrun.returncode == 0 and "advanced" in outcomes[0]):
        raise Interrupted(outcomes[0].get("advanced", False))
    raise UserError("a training process was killed, perhaps for lack of memory")


def _has_ended(process: subprocess.Popen) -> bool:
    try:
        process.wait(0.2)
    except subprocess.TimeoutExpired:
        return False
    return True


def _stop_trainers(torchrun: subprocess.Popen) -> bool:
    """Signal the trainers directly, since torchrun would give them only 30 s to save."""
    with suppress(psutil.NoSuchProcess):
        trainers = psutil.Process(torchrun.pid).children()
        for trainer in trainers:
            trainer.send_signal(signal.SIGTERM)
        return bool(trainers)
    return False


def _take_part(folder: JobFolder) -> int:
    spec = JobSpec.from_json(read_json(folder.work / SPEC_FILE), folder.work)
    allow_own_modules()
    import_from_copies(folder.results, spec.frozen)
    rank = int(os.environ["RANK"])
    outcome: dict[str, object] = {"finished": True}
    with job_log(folder.log, spec.label, sys.stdout):
        logger = logging.getLogger("seqmill")
        if rank:
            logger.setLevel(logging.ERROR)
        try:
            STEPS[spec.step].run(Task(folder, spec))
        except Interrupted as stop:
            outcome = {"advanced": stop.advanced}
        except Exception as error:
            expected = isinstance(error, UserError | OSError)
            logger.error(f"in process {rank}", exc_info=not expected, extra={"log_file_only": True})
            outcome = {"error": explain(error), "expected": expected}
    write_json(folder.work / OUTCOMES.format(rank), outcome)
    return int("error" in outcome)


if __name__ == "__main__":
    sys.exit(_take_part(JobFolder(Path(sys.argv[1]))))
