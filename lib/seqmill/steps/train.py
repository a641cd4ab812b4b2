"""Train a model, in this process or in several that torchrun starts."""

import json
import logging
import os
from functools import partial
from pathlib import Path

from seqmill.encoded.dataset import Dataset
from seqmill.families.model_folder import WEIGHTS_FILE
from seqmill.networks.devices import describe_device, open_device
from seqmill.networks.memory import check_model_fits
from seqmill.settings import flattened
from seqmill.steps.task import Task
from seqmill.store.locks import locked
from seqmill.training.process_group import ProcessGroup
from seqmill.training.stopping import StopRequest
from seqmill.training.trainer import Trainer

log = logging.getLogger(__name__)


def run(task: Task) -> None:
    """One process's part in the training."""
    resources, settings = task.spec.resources, task.family_settings
    processes = resources["processes"]
    rank = int(os.environ["LOCAL_RANK"]) if processes > 1 else 0
    threads = max(1, resources["threads"] // processes)
    device = open_device(resources["device"], threads, rank, processes)
    log.info(f"device: {describe_device(device)}" + f", in {processes} processes" * (processes > 1))
    sections = settings.model_dump(mode="json", include=set(task.family.sections["train"]))
    for section, plain in sections.items():
        values = flattened(plain if isinstance(plain, dict) else {section: plain})
        log.info(f"{section}: " + " ".join(f"{k}={json.dumps(v)}" for k, v in values.items()))

    build = partial(task.family.build_model, settings, task.assets)
    granted_mb = resources["memory_mb"]
    check_model_fits(build, device, granted_mb and granted_mb * 10**6 // processes)
    # A process can outlive a killed runner for a moment, and with it the job's own lock.
    with (
        locked(task.work / f"trainer-{rank}.lock", "waiting for an earlier trainer to end"),
        StopRequest(follow_parent=processes > 1) as stop,
    ):
        group = ProcessGroup.join(device) if processes > 1 else ProcessGroup()
        group.gather("ready")  # Nobody reads a checkpoint before the writer holds its lock.
        splits = Dataset(task.inputs["train"]), Dataset(task.inputs["dev"])
        trainer = Trainer(build, settings.train, *splits, task.work, device, group)
        _take_origin(task, trainer)
        trainer.run(task.out, stop.is_made)
        group.leave()


def _take_origin(task: Task, trainer: Trainer) -> None:
    if "continued" in task.inputs:
        trainer.continue_from(task.inputs["continued"])
    elif "initial" in task.inputs:
        trainer.start_from(task.inputs["initial"] / WEIGHTS_FILE)
    elif "initial" in task.spec.files:
        trainer.start_from(Path(task.spec.files["initial"]["path"]))
