"""Checks that a machine can run jobs. `seqmill doctor` calls this on the login node, and runs it as
a module on compute nodes."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from seqmill.engine.store.locks import is_locked, locked
from seqmill.errors import UserError, explain
from seqmill.files.atomic import write_json

LIBRARIES = ("torch", "numpy", "sentencepiece", "sacrebleu", "safetensors", "soundfile", "pyarrow")
LEAST_FREE_BYTES = 10**9


class Finding(NamedTuple):
    subject: str
    is_good: bool
    detail: str


def finding(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, check())
    except Exception as error:  # A broken library may raise anything.
        return Finding(subject, False, explain(error))


def check_machine(results: Path, *, needs_gpu: bool) -> Iterator[Finding]:
    yield finding("libraries", _libraries)
    yield finding("GPU", lambda: _gpu(needs_gpu))
    yield finding("store", lambda: _folder(results))
    if scratch := os.environ.get("SEQMILL_SCRATCH"):
        yield finding("scratch", lambda: _folder(Path(scratch).expanduser()))


def _libraries() -> str:
    versions = [f"{name} {import_module(name).__version__}" for name in LIBRARIES]
    return ", ".join([f"Python {sys.version.split()[0]}", *versions])


def _gpu(is_needed: bool) -> str:
    import torch

    from seqmill.models.hardware.devices import describe_device, open_device

    device = open_device("cuda" if is_needed or torch.cuda.device_count() else "cpu", threads=1)
    if device.type == "cpu":
        return "none that torch sees, so jobs here compute on the CPU"
    square = torch.ones(8, 8, device=device)
    if float((square @ square).sum()) != 8**3:
        raise UserError(f"{describe_device(device)} gives a wrong matrix product")
    return f"{describe_device(device)}; a matrix product runs on it"


def _folder(folder: Path) -> str:
    """Check that a folder can be written and locked. If it does not exist yet, check its parent."""
    folder = folder.absolute()
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    with TemporaryDirectory(dir=existing, prefix=".doctor-") as trial, locked(Path(trial, "lock")):
        if not is_locked(Path(trial, "lock")):
            raise UserError(f"locks in {existing} have no effect")
    free = shutil.disk_usage(existing).free
    if free < LEAST_FREE_BYTES:
        raise UserError(f"{existing} has only {free / 1e6:,.0f} MB free")
    return f"{folder} can be written and locked, with {free / 1e9:,.0f} GB free"


def _shared_lock(path: Path) -> str:
    if not is_locked(path):
        raise UserError(
            "this node does not see a lock that the login node holds. Lustre needs the mount "
            "option `flock`, and BeeGFS the setting `tuneUseGlobalFileLocks`."
        )
    return "this node sees a lock that the login node holds"


if __name__ == "__main__":
    store, lock, report = map(Path, sys.argv[1:4])
    findings = [*check_machine(store, needs_gpu=sys.argv[4] == "gpu")]
    write_json(report, [*findings, finding("locks", lambda: _shared_lock(lock))])
