"""Sharing the GPUs of one machine among jobs that no cluster has placed."""

import logging
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from seqmill.engine.store.locks import try_lock
from seqmill.errors import UserError
from seqmill.wording import counted

log = logging.getLogger(__name__)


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
    count = resources["gpus"]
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
        with ExitStack() as held:  # All or none, so that two jobs never wait for each other.
            mine: list[str] = []
            for gpu in gpus:
                if len(mine) < count and (lock := try_lock(locks / gpu.replace("/", "-"))):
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
