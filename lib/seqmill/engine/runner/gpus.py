"""Sharing the GPUs of one machine among jobs that no cluster has placed."""

import logging
import math
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from seqmill.engine.store.locks import locked, try_lock
from seqmill.errors import UserError
from seqmill.wording import counted

log = logging.getLogger(__name__)

SLOTS = 40
"""Of one GPU. A job locks them all, or as many as its fraction."""
SMALLEST_GPU_SHARE = 1 / SLOTS


def slots_of(gpus: float) -> int:
    return math.floor(round(gpus * SLOTS, 6))


def local_gpus() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        return [name.strip() for name in listed.split(",") if name.strip() not in ("", "-1")]
    try:
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []


def claim_gpus(resources: dict[str, Any], claims: ExitStack) -> None:
    """Wait for as many free GPUs as the job asks for, and hide the others from it."""
    count, slots = math.ceil(resources["gpus"]), min(slots_of(resources["gpus"]), SLOTS)
    if not count or resources["on_cluster"] or resources["device"] == "cpu":
        return
    gpus = local_gpus()
    if len(gpus) < count:
        raise UserError(
            f"this job asks for {counted(count, 'GPU')}, but this machine has {len(gpus)}. Lower "
            "`gpus` in the step's `resources`; with 0 it computes on the CPU."
        )
    locks = Path(tempfile.gettempdir()) / f"seqmill-gpus-{os.getuid()}"
    locks.mkdir(exist_ok=True)
    announced = False
    while True:
        # One job chooses at a time, and takes all or none, so that two never wait for each other.
        with locked(locks / "choosing"), ExitStack() as held:
            mine: list[str] = []
            for gpu in gpus:
                name = locks / gpu.replace("/", "-")
                if len(mine) < count and (lock := _lock_slots(name, slots)):
                    held.enter_context(lock)
                    mine.append(gpu)
            if len(mine) == count:
                os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(mine)
                claims.push(held.pop_all())
                return
        if not announced:
            log.info(f"waiting for {counted(count, 'free GPU')}")
            announced = True
        time.sleep(1)


def _lock_slots(gpu: Path, wanted: int) -> ExitStack | None:
    with ExitStack() as held:
        for lock in filter(None, (try_lock(Path(f"{gpu}-{slot}")) for slot in range(SLOTS))):
            held.enter_context(lock)
            if not (wanted := wanted - 1):
                return held.pop_all()
    return None
