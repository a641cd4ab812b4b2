"""Training in several processes, on one node or several.

The runner starts torchrun, or srun with one torchrun for each node. Run as a module, this file is
what srun starts on a node, and what torchrun starts as a process.
"""

import logging
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

import psutil

from seqmill.engine.runner import slurm
from seqmill.engine.runner.logs import job_log
from seqmill.engine.runner.watching import watching
from seqmill.engine.steps import STEPS
from seqmill.engine.steps.train import LIMITS_FILE
from seqmill.engine.store.code.snapshots import import_from_copies
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.errors import BatchTooLarge, Interrupted, ProcessLost, UserError, explain
from seqmill.files.atomic import read_json, read_json_object, write_json
from seqmill.own_code import allow_own_modules
from seqmill.training.stopping import STOP_FILE, StopRequest

log = logging.getLogger("seqmill.engine.runner")

SPEC_FILE, OUTCOMES, LOSSES_FILE = "spec.json", "outcome-{}.json", "losses.json"
MOST_LOSSES = 3
SHARE_THAT_FITS = 0.6
"""Of a batch that ran out of memory. A restart costs much, so the next one should be far off."""
_LOST_PEER = re.compile("gloo|NCCL|Connection (reset|closed|refused)|Broken pipe", re.IGNORECASE)
_THIS_MODULE = (sys.executable, "-P", "-m", "seqmill.engine.runner.torchrun")


def run_in_processes(job: JobContext) -> None:
    write_json(job.work / SPEC_FILE, asdict(job.spec))
    (job.work / LIMITS_FILE).unlink(missing_ok=True)  # They may stem from another GPU.
    # Or torch would advise on arguments of its DDP, which a user cannot set.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    while True:
        try:
            return _launch(job)
        except BatchTooLarge as error:
            limit = SHARE_THAT_FITS * error.padded_size
            log.warning(f"{error}, so all processes go on from the checkpoint, in smaller passes")
            write_json(job.work / LIMITS_FILE, {"largest_batch": limit})


def _launch(job: JobContext) -> None:
    for earlier in (*job.work.glob(OUTCOMES.format("*")), job.work / STOP_FILE):
        earlier.unlink(missing_ok=True)
    nodes = job.processes // job.spec.resources["processes"]
    command = _torchrun(job.folder, job.spec, ["--standalone", "--local-addr=127.0.0.1"])
    if nodes > 1:
        command = [
            *("srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"),
            *(f"--cpus-per-task={job.spec.resources['threads']}", "--kill-on-bad-exit=1"),
            *("--export=ALL", *_THIS_MODULE, str(job.folder.path), str(_free_port())),
        ]
    with StopRequest() as stop, job.folder.log.open("ab") as log_file:
        # The launchers' own reports go to the log. The processes write to the terminal by stdout.
        launcher = subprocess.Popen(command, stdout=sys.stderr, stderr=log_file)
        while launcher.poll() is None:
            time.sleep(0.2)
            # Ask the processes to stop through a file. After a signal, torchrun would give them
            # only 30 s to save, and srun no time at all. Rank 0 runs on this node, sees the file at
            # once, and tells the others.
            if stop.is_made():
                (job.work / STOP_FILE).touch()

    outcomes = [read_json_object(job.work / OUTCOMES.format(rank)) for rank in range(job.processes)]
    # When one process fails, the others fail with connection errors. Report the original error.
    faults = [each for each in outcomes if "error" in each and not each["lost_peer"]]
    for fault in sorted(faults, key=lambda fault: not fault["expected"]):
        if fault["expected"] or not stop.is_made():
            raise UserError(fault["error"])
    if outcomes[0].get("finished"):
        return
    if stop.is_made() or (launcher.returncode == 0 and "advanced" in outcomes[0]):
        raise Interrupted(outcomes[0].get("advanced", False))
    if sizes := [each["too_large"] for each in outcomes if "too_large" in each]:
        raise BatchTooLarge(min(sizes))
    if nodes > 1 and _count_loss(job) < MOST_LOSSES:
        raise ProcessLost
    said = next((f" ({each['error']})" for each in outcomes if "error" in each), "")
    raise UserError(
        f"a training process was killed, perhaps for lack of memory, or cannot be reached{said}"
    )


def _count_loss(job: JobContext) -> int:
    """Count one more lost process, and return how many were lost since the last checkpoint."""
    newest = max((path.name for path in job.work.glob("checkpoints/checkpoint-*")), default="")
    count = read_json_object(job.work / LOSSES_FILE).get(newest, 0) + 1
    write_json(job.work / LOSSES_FILE, {newest: count})
    return count


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]


def _torchrun(folder: JobFolder, spec: JobSpec, rendezvous_flags: list[str]) -> list[str]:
    return [
        *(sys.executable, "-P", "-m", "torch.distributed.run", *rendezvous_flags),
        f"--nproc-per-node={spec.resources['processes']}",
        *("--no-python", *_THIS_MODULE, str(folder.path)),
    ]


def _start_node(folder: JobFolder, spec: JobSpec, port: str) -> NoReturn:
    """Start torchrun on this node. The rendezvous is at the first node, where the runner is."""
    rendezvous_flags = [
        *(f"--nnodes={spec.resources['nodes']}", f"--node-rank={os.environ['SLURM_NODEID']}"),
        *(f"--master-addr={os.environ['SLURM_LAUNCH_NODE_IPADDR']}", f"--master-port={port}"),
    ]
    if os.environ["SLURM_NODEID"] == "0":  # Its way to itself may well be loopback.
        with suppress(UserError, OSError):
            _listen_towards(slurm.address_of_last_node())
    os.execv(sys.executable, _torchrun(folder, spec, rendezvous_flags))


def _listen_towards(address: str) -> None:
    """gloo would listen on the address of the host's name, which is often loopback."""
    if interface := interface_towards(address):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def interface_towards(address: str) -> str | None:
    """The network interface through which this node reaches that address."""
    family, kind, _, _, target = socket.getaddrinfo(address, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)  # This only chooses a route, and sends nothing.
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, each in interfaces if own in [a.address for a in each]), None)


def _run_as_worker(folder: JobFolder, spec: JobSpec) -> int:
    """Run the step as one of torchrun's processes, and write its outcome for the runner to read."""
    allow_own_modules()
    import_from_copies(folder.results, spec.frozen)
    rank = int(os.environ["RANK"])
    _listen_towards(os.environ["MASTER_ADDR"])
    outcome: dict[str, object] = {"finished": True}
    with job_log(folder.log, spec.label, sys.stdout):
        logger = logging.getLogger("seqmill")
        if rank:
            logger.setLevel(logging.ERROR)
        try:
            with watching(folder, spec):
                STEPS[spec.step].run(JobContext(folder, spec))
        except Interrupted as stop:
            outcome = {"advanced": stop.advanced}
        except BatchTooLarge as error:
            outcome = {"too_large": error.padded_size}
        except Exception as error:
            expected = isinstance(error, UserError | OSError)
            logger.error(f"in process {rank}", exc_info=not expected, extra={"log_file_only": True})
            outcome = {"error": explain(error), "expected": expected}
            outcome["lost_peer"] = not expected and bool(_LOST_PEER.search(str(error)))
    write_json(folder.work / OUTCOMES.format(rank), outcome)
    if "error" in outcome or "too_large" in outcome:
        os._exit(1)  # An orderly exit would wait for sums that the others will never finish.
    return 0


if __name__ == "__main__":
    job_folder = JobFolder(Path(sys.argv[1]))
    job_spec = JobSpec.from_json(read_json(job_folder.work / SPEC_FILE), job_folder.work)
    if sys.argv[2:]:
        _start_node(job_folder, job_spec, sys.argv[2])
    sys.exit(_run_as_worker(job_folder, job_spec))
