"""Train a model, from new weights or from another model's."""

import json
import logging
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from seqmill.engine.plan.jobs.retuning import untuned
from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import Job
from seqmill.engine.store.locks import locked
from seqmill.engine.store.record import Record
from seqmill.engine.trained.folder import WEIGHTS_FILE, ModelFolder
from seqmill.errors import UserError
from seqmill.families.family import network_settings
from seqmill.settings import File, checked, flattened, included
from seqmill.training.state import Criterion

if TYPE_CHECKING:
    from seqmill.data.dataset import Dataset
    from seqmill.engine.plan.jobs.pipeline import Pipeline
    from seqmill.training.process_group import ProcessGroup
    from seqmill.training.trainer import Trainer

log = logging.getLogger(__name__)

SELECTION_ROLE = "selection:"
"""The prefix of the assets with which dev is decoded and scored during training."""


class Train(Step):
    name = "train"
    product = "weights"
    reads = {"train": "encoded.train", "dev": "encoded.dev"}
    family_parts = ("model",)
    always_links = ("train.log",)
    resumes = True
    gpu = True
    distributed = True
    memory_mb = 8192

    def result_splits(self, pipeline: "Pipeline") -> list[str]:
        return [""] if pipeline.variant.trains else []

    def plan(self, pipeline: "Pipeline", split: str) -> Job:
        variant, origin = pipeline.variant, pipeline.origin
        reads = self.reads if variant.settings.train.epochs else {}
        inputs = {role: pipeline.job(name) for role, name in reads.items()}
        files: dict[str, Any] = {}
        if origin and variant.settings.train.continue_from:
            if any(origin.weights.inputs[role] is not job for role, job in inputs.items()):
                raise UserError(
                    f"`train.continue_from` needs the train and dev data of "
                    f"`{origin.variant.name}`. For other data, use `init_from`."
                )
            inputs["continued"] = origin.weights
        elif origin:
            inputs["initial"] = origin.weights if origin.variant.trains else untuned(origin.model)
        elif isinstance(variant.origin, ModelFolder):
            files["initial"] = File(path=str(variant.origin.path / WEIGHTS_FILE))
        more: dict[str, Any] = {"revision": variant.keys.revision} if variant.keys.revision else {}
        family, select_by = variant.family, variant.settings.train.select_by
        modules: list[str] = []
        if variant.decodes_dev:
            more["selection"], modules = _plan_selection(pipeline, inputs, files)
        elif not family.is_lower_better(select_by) and not select_by.endswith("accuracy"):
            # Release 0.1.0 kept the epoch with the lowest value here. This key keeps its results
            # from being reused.
            more["higher_is_better"] = True
        job = pipeline.family_job(self, variant.name, inputs, files, modules, **more)
        if origin and "continued" in inputs:
            before, now = (
                network_settings(each.settings, family.step_sections["package"])
                for each in (origin.variant, variant)
            )
            job.options["changes_network"] = before != now
        save_epochs(job, variant.settings.train.save_epochs)
        if variant.settings.train.may_diverge:  # Of several experiments that share it, any may ask.
            job.options["may_diverge"] = True
        return job

    def links(self, folder: JobFolder, record: Record, split: str) -> dict[str, Path]:
        return {"train.log": folder.origin_log if record.origin else folder.log}

    def run(self, context: JobContext) -> None:
        """Train. In distributed training, every process calls this."""
        from seqmill.data.dataset import Dataset
        from seqmill.engine.trained.model import new_model
        from seqmill.models.hardware.devices import describe_device, open_device
        from seqmill.models.hardware.memory import check_model_fits
        from seqmill.training.patterns import freeze
        from seqmill.training.process_group import ProcessGroup
        from seqmill.training.stopping import STOP_FILE, StopRequest
        from seqmill.training.trainer import Trainer
        from seqmill.training.untrained import write_untrained

        resources, settings = context.spec.resources, context.family_settings
        processes, world_size = (
            resources["processes"],
            context.processes,
        )  # On this node, and on all.
        rank, local_rank = (
            int(os.environ[key]) if world_size > 1 else 0 for key in ("RANK", "LOCAL_RANK")
        )
        threads = max(1, resources["threads"] // processes)
        device = open_device(resources["device"], threads, local_rank, processes)
        placement = f", in {world_size} processes" * (world_size > 1)
        placement += f" on {world_size // processes} nodes" * (world_size > processes)
        log.info(f"device: {describe_device(device)}{placement}")
        sections = settings.model_dump(
            mode="json", include=included(context.family.step_sections["train"])
        )
        for section, plain in sections.items():
            values = flattened(plain if isinstance(plain, dict) else {section: plain})
            log.info(f"{section}: " + " ".join(f"{k}={json.dumps(v)}" for k, v in values.items()))

        build = partial(new_model, context.family, settings, context.assets)
        if not settings.train.epochs:
            if rank == 0:
                write_untrained(build, settings.train.seed, _initial_weights(context), context.out)
            return
        _check_items(context)
        granted = resources["memory_mb"] and resources["memory_mb"] * 10**6 // processes
        check_model_fits(lambda: freeze(build(), settings.train.freeze), device, granted)
        # A training process can briefly outlive a killed runner, whose job lock is then released.
        # So each rank takes its own lock.
        with (
            locked(context.work / f"trainer-{rank}.lock", "waiting for an earlier trainer to end"),
            StopRequest(
                follow_parent=world_size > 1,
                file=context.work / STOP_FILE if world_size > 1 and not rank else None,
            ) as stop,
        ):
            group = ProcessGroup.join(device) if world_size > 1 else ProcessGroup()
            # A barrier, so that no rank reads a checkpoint before rank 0 holds its lock.
            group.gather("ready")
            splits = Dataset(context.inputs["train"]), Dataset(context.inputs["dev"])
            train = settings.train.model_copy(
                update={
                    "save_epochs": context.spec.options.get("save_epochs", ()),
                    "may_diverge": context.spec.options.get("may_diverge", False),
                }
            )
            criterion = _criterion(context, splits[1], group)
            trainer = Trainer(build, train, *splits, context.work, device, group, criterion)
            _take_origin(context, trainer)
            trainer.run(context.out, stop.is_made)
            group.leave()


def save_epochs(training: Job, epochs: Literal["all"] | Iterable[int]) -> None:
    """Add epochs whose weights the training must save. Several experiments may share a training,
    and it saves what any of them asks for."""
    before = training.options.get("save_epochs", [])
    training.options["save_epochs"] = (
        "all" if "all" in (before, epochs) else sorted({*before, *epochs})
    )
    # The earlier epochs belong to the training that this one continues.
    if continued := training.inputs.get("continued"):
        save_epochs(continued, training.options["save_epochs"])


def _plan_selection(
    pipeline: "Pipeline", inputs: dict[str, Job], files: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Add the inputs and files with which dev is decoded and scored during training. Returns the
    settings and the modules of that work."""
    variant, family = pipeline.variant, pipeline.variant.family
    inputs["parsed.dev"] = pipeline.job("parsed.dev")
    for name in family.assets_for_selection(variant.settings):
        inputs[SELECTION_ROLE + name] = pipeline.prepared(name)
    metric, trained_with = variant.selection_metric, family.step_sections["train"]
    sections = (
        *family.step_sections["package"],
        *(() if metric else family.step_sections["score"]),
    )
    plain, _, more_files = pipeline.graph.for_job(
        variant.settings, tuple(section for section in sections if section not in trained_with)
    )
    files |= more_files
    # `13a` used to be the name of `auto`. Hashing it would retrain those who wrote it then.
    if plain.get("score", {}).get("tokenize") == "13a":
        del plain["score"]["tokenize"]
        plain = {name: values for name, values in plain.items() if values or name != "score"}
    scoring = [metric.partition(":")[0]] if metric else family.modules_of("scorer")
    modules = ["seqmill.engine.trained.selection", *family.modules_of("search"), *scoring]
    return {"sections": plain, "metric": metric}, modules


def _check_items(context: JobContext) -> None:
    from seqmill.data.corpora.splits import ParsedSplit

    # The items are not among the job's inputs, as only a refusal can come of them.
    encoding = context.folder.sibling(context.spec.inputs["train"]).last_spec()
    if encoding and (parsed := context.folder.sibling(encoding.inputs["parsed"]).out).is_dir():
        items = ParsedSplit(parsed, context.family.item)
        for part in context.family.parts:
            part.check_training_items(items, context.family_settings, context.assets)


def _criterion(context: JobContext, dev: "Dataset", group: "ProcessGroup") -> Criterion:
    family, name = context.family, context.family_settings.train.select_by
    if "selection" not in context.settings:
        return Criterion(name, family.is_lower_better(name))
    # Imported by name, so that this module counts as code only of trainings that decode dev.
    criterion_by_decoding = resolve_name("seqmill.engine.trained.selection:criterion_by_decoding")
    selection = context.settings["selection"]
    settings = checked(family.settings, selection["sections"] | context.settings["sections"])
    assets = {
        role.removeprefix(SELECTION_ROLE): folder
        for role, folder in context.inputs.items()
        if role.startswith(SELECTION_ROLE)
    }
    parsed = context.inputs["parsed.dev"]
    return criterion_by_decoding(family, settings, assets, parsed, dev, group, selection["metric"])


def _take_origin(context: JobContext, trainer: "Trainer") -> None:
    if "continued" in context.inputs:
        trainer.continue_from(
            context.inputs["continued"], context.spec.options.get("changes_network", False)
        )
    elif initial := _initial_weights(context):
        trainer.start_from(initial)


def _initial_weights(context: JobContext) -> Path | None:
    if "initial" in context.inputs:
        return context.inputs["initial"] / WEIGHTS_FILE
    return Path(context.spec.files["initial"]["path"]) if "initial" in context.spec.files else None


STEP = Train()
