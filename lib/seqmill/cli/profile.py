"""`seqmill profile`."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from seqmill.cli.config import ConfigOption, OverridesOption, project_of
from seqmill.cli.models import DeviceOption
from seqmill.engine.steps.train import open_trainer
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import JobSpec
from seqmill.errors import UserError


def profile(
    experiment: Annotated[str, typer.Argument(help="An experiment, or one of its variants.")],
    updates: Annotated[int, typer.Option(min=1, help="How many updates to profile.")] = 5,
    trace: Annotated[
        Path | None, typer.Option(help="Also write a timeline, as a .json file for Perfetto.")
    ] = None,
    threads: Annotated[int, typer.Option(min=1, help="CPU threads.")] = 1,
    device: DeviceOption = "auto",
    configfile: ConfigOption = None,
    config: OverridesOption = None,
) -> None:
    if trace and trace.exists():
        raise UserError(f"{trace} already exists. Name a new file.")
    project = project_of(configfile, config)
    plan = project.plan(experiment)
    pipeline = next(iter(plan.of_targets([experiment])), None)
    if not (pipeline and pipeline.variant.trains and pipeline.variant.settings.train.epochs):
        raise UserError(f"`{experiment}` has no training to profile, or none that is known yet")
    training, store = pipeline.weights, Freshness(plan.results)
    if missing := [job for job in training.inputs.values() if not store.is_fresh(job.address)]:
        project.run(*(str(store.folder(job.address).done) for job in missing))

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler notes its start and stop.
    from seqmill.models.hardware.devices import open_device
    from seqmill.training.process_group import ProcessGroup
    from seqmill.training.profiling import profile_updates

    job = JobContext(store.folder(training.address), JobSpec.of(training, {}))
    with TemporaryDirectory() as work:
        trainer = open_trainer(job, Path(work), open_device(device, threads), ProcessGroup())
        print(f"{pipeline.variant.name}: {profile_updates(trainer, updates, trace)}")
