"""Train a model, from new weights or from another model's."""

import json
import logging
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from seqmill.errors import UserError
from seqmill.families.model_folder import WEIGHTS_FILE, ModelFolder
from seqmill.settings import File, flattened
from seqmill.step import Step, Task
from seqmill.store.folder import JobFolder
from seqmill.store.job import Job
from seqmill.store.locks import locked
from seqmill.store.record import Record

if TYPE_CHECKING:
    from seqmill.plan.pipeline import Pipeline
    from seqmill.training.trainer import Trainer

log = logging.getLogger(__name__)


class Train(Step):
    name = "train"
    product = "weights"
    reads = {"train": "encoded.train", "dev": "encoded.dev"}
    family_methods = ("build_model",)
    always_links = ("train.log",)
    resumes = True
    gpu = True
    distributed = True
    memory_mb = 8192

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        return [""]

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        variant, origin = pipeline.variant, pipeline.origin
        inputs = {role: pipeline.job(name) for role, name in self.reads.items()}
        files = {}
        if origin and variant.settings.train.continue_from:
            if any(origin.weights.inputs[role] is not job for role, job in inputs.items()):
                raise UserError(
                    f"`train.continue_from` needs the train and dev data of "
                    f"`{origin.variant.name}`. For other data, use `init_from`."
                )
            inputs["continued"] = origin.weights
        elif origin:
            inputs["initial"] = origin.weights
        elif isinstance(variant.origin, ModelFolder):
            files["initial"] = File(path=str(variant.origin.path / WEIGHTS_FILE))
        revision = {"revision": variant.keys.revision} if variant.keys.revision else {}
        return pipeline.family_job(self, variant.name, inputs, files, **revision)

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        return {"train.log": folder.origin_log if record.origin else folder.log}

    def run(self, task: Task) -> None:
        """One process's part in the training."""
        from seqmill.encoded.dataset import Dataset
        from seqmill.networks.devices import describe_device, open_device
        from seqmill.networks.memory import check_model_fits
        from seqmill.training.process_group import ProcessGroup
        from seqmill.training.stopping import StopRequest
        from seqmill.training.trainer import Trainer

        resources, settings = task.spec.resources, task.family_settings
        processes = resources["processes"]
        rank = int(os.environ["LOCAL_RANK"]) if processes > 1 else 0
        threads = max(1, resources["threads"] // processes)
        device = open_device(resources["device"], threads, rank, processes)
        log.info(
            f"device: {describe_device(device)}" + f", in {processes} processes" * (processes > 1)
        )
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


def _take_origin(task: Task, trainer: "Trainer") -> None:
    if "continued" in task.inputs:
        trainer.continue_from(task.inputs["continued"])
    elif "initial" in task.inputs:
        trainer.start_from(task.inputs["initial"] / WEIGHTS_FILE)
    elif "initial" in task.spec.files:
        trainer.start_from(Path(task.spec.files["initial"]["path"]))


STEP = Train()
