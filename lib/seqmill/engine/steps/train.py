"""Train a model, from new weights or from another model's."""

import json
import logging
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from seqmill.data.dataset import Dataset
from seqmill.data.mixture import Mixture, by_member
from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.locks import locked
from seqmill.engine.store.record import Record
from seqmill.engine.trained.folder import WEIGHTS_FILE
from seqmill.files.atomic import read_json_object
from seqmill.settings import checked, flattened, included
from seqmill.training.state import Criterion
from seqmill.training.trials import TRIAL_ROLE, read_suggestion

if TYPE_CHECKING:
    import torch

    from seqmill.training.process_group import ProcessGroup
    from seqmill.training.trainer import Trainer

log = logging.getLogger(__name__)

SELECTION_ROLE = "selection:"
"""The prefix of the assets with which dev is decoded and scored during training."""
TRAINING_METHODS = ("sharded", "compiled", "bfloat16")
"""The resources that only `train` has."""
LIMITS_FILE = "limits.json"
"""What the runner has learned of the memory from processes that ran out of it."""


class Train(Step):
    name = "train"
    product = "weights"
    reads = {"train": "encoded.train", "dev": "encoded.dev"}
    one_result_per = "training"
    family_parts = ("model",)
    always_links = ("train.log",)
    resumes = True
    gpu = True
    distributed = True
    memory_mb = 8192
    selection = "seqmill.engine.trained.selection:criterion_by_decoding"
    """Code of the trainings that decode dev to choose an epoch."""

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        return {"train.log": folder.origin_log if record.origin else folder.log}

    def run(self, job: JobContext) -> None:
        """Train. In distributed training, every process calls this."""
        from seqmill.engine.trained.network import new_model
        from seqmill.models.hardware.devices import describe_device, open_device
        from seqmill.models.hardware.memory import check_model_fits
        from seqmill.training.patterns import freeze
        from seqmill.training.process_group import ProcessGroup
        from seqmill.training.pruning import run_trial
        from seqmill.training.stopping import STOP_FILE, StopRequest
        from seqmill.training.untrained import write_untrained

        resources, settings = job.spec.resources, job.family_settings
        processes, world_size = (resources["processes"], job.processes)  # On this node, and on all.
        rank, local_rank = (
            int(os.environ[key]) if world_size > 1 else 0 for key in ("RANK", "LOCAL_RANK")
        )
        threads = max(1, resources["threads"] // processes)
        share = min(resources["gpus"], 1) or 1
        device = open_device(resources["device"], threads, local_rank, processes, share)
        placement = f", in {world_size} processes" * (world_size > 1)
        placement += f" on {world_size // processes} nodes" * (world_size > processes)
        log.info(f"device: {describe_device(device)}{placement}")
        sections = settings.model_dump(
            mode="json", include=included(job.family.step_sections["train"])
        )
        for section, plain in sections.items():
            values = flattened(plain if isinstance(plain, dict) else {section: plain})
            log.info(f"{section}: " + " ".join(f"{k}={json.dumps(v)}" for k, v in values.items()))

        build = partial(new_model, job.family, settings, job.assets)
        if not settings.train.epochs:
            if rank == 0:
                write_untrained(build, settings.train.seed, _initial_weights(job), job.out)
            return
        _check_items(job)
        granted = resources["memory_mb"] and resources["memory_mb"] * 10**6 // processes
        shards = world_size if resources.get("sharded") else 1
        check_model_fits(
            lambda: freeze(build(), settings.train.freeze), device, granted, shards, share
        )
        # A training process can briefly outlive a killed runner, whose job lock is then released.
        # So each rank takes its own lock.
        with (
            locked(job.work / f"trainer-{rank}.lock", "waiting for an earlier trainer to end"),
            StopRequest(
                follow_parent=world_size > 1,
                file=job.work / STOP_FILE if world_size > 1 and not rank else None,
            ) as stop,
        ):
            group = ProcessGroup.join(device) if world_size > 1 else ProcessGroup()
            # A barrier, so that no rank reads a checkpoint before rank 0 holds its lock.
            group.gather("ready")
            trainer = open_trainer(job, job.work, device, group)
            if suggestion := job.inputs.get(TRIAL_ROLE):
                earlier = read_suggestion(suggestion)["curves"] if job.settings["prune"] else []
                run_trial(trainer, job.out, stop.is_made, earlier)
            else:
                trainer.run(job.out, stop.is_made)
            group.leave()


def open_trainer(
    job: JobContext, work: Path, device: "torch.device", group: "ProcessGroup"
) -> "Trainer":
    """The job's trainer, with the weights that it starts from. It writes only into `work`."""
    from seqmill.engine.trained.network import new_model
    from seqmill.training.methods import Methods
    from seqmill.training.result import load_parents_weights
    from seqmill.training.trainer import Trainer

    settings, options = job.family_settings, job.spec.options
    unhashed = {key: options[key] for key in options.keys() & {"save_epochs", "may_diverge"}}
    train = settings.train.model_copy(update=unhashed)
    build = partial(new_model, job.family, settings, job.assets)
    splits = _split(job, "train"), _split(job, "dev")
    asked = {key: job.spec.resources.get(key, False) for key in TRAINING_METHODS}
    methods = Methods(**asked, **read_json_object(work / LIMITS_FILE))
    trainer = Trainer(build, train, *splits, work, device, group, _criterion(job, group), methods)
    if continued := job.inputs.get("continued"):
        trainer.continue_from(continued, options.get("changes_network", False))
    elif initial := _initial_weights(job):
        load_parents_weights(trainer.model, initial)
    return trainer


def _split(job: JobContext, role: str) -> Dataset | Mixture:
    datasets = list(map(Dataset, by_member(job.inputs, role)))
    if len(datasets) == 1:
        return datasets[0]
    names = job.spec.options["corpora"][role]
    return Mixture(dict(zip(names, datasets, strict=True)), **job.settings.get("mix", {}))


def _check_items(job: JobContext) -> None:
    from seqmill.data.corpora.splits import ParsedSplit

    # The items are not among the job's inputs, as only a refusal can come of them.
    encodings = (job.folder.sibling(at).last_spec() for at in by_member(job.spec.inputs, "train"))
    for encoding in filter(None, encodings):
        if (parsed := job.folder.sibling(encoding.inputs["parsed"]).out).is_dir():
            items = ParsedSplit(parsed, job.family.item)
            for part in job.family.parts:
                part.check_training_items(items, job.family_settings, job.assets)


def _criterion(job: JobContext, group: "ProcessGroup") -> Criterion:
    family, name = job.family, job.family_settings.train.select_by
    if "selection" not in job.settings:
        return Criterion(name, family.is_lower_better(name))
    selection = job.settings["selection"]
    settings = checked(family.settings, selection["sections"] | job.settings["sections"])
    assets = {
        role.removeprefix(SELECTION_ROLE): folder
        for role, folder in job.inputs.items()
        if role.startswith(SELECTION_ROLE)
    }
    by_decoding = partial(resolve_name(Train.selection), family, settings, assets)
    dev_sets = zip(by_member(job.inputs, "parsed.dev"), by_member(job.inputs, "dev"), strict=True)
    each = [by_decoding(items, Dataset(dev), group, selection["metric"]) for items, dev in dev_sets]
    return replace(each[0], measure=lambda *given: sum(c.measure(*given) for c in each) / len(each))


def _initial_weights(job: JobContext) -> Path | None:
    if "initial" in job.inputs:
        return job.inputs["initial"] / WEIGHTS_FILE
    return job.files.get("initial")


STEP = Train()
