"""Finds the trained model that a command's argument names."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from seqmill.engine.plan.config.source import ConfigSource
from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.registry import configs_of_this_project
from seqmill.engine.store.folder import results_folder
from seqmill.engine.store.model_code import check_code_of_model
from seqmill.engine.store.old_formats.format_2 import decoding_beside
from seqmill.errors import UserError, did_you_mean
from seqmill.results.links.model_folders import planned_model
from seqmill.results.links.names import config_behind

if TYPE_CHECKING:
    from seqmill.engine.trained.model import TrainedModel


Device = Literal["auto", "cpu", "cuda"]
ModelArgument = Annotated[str, typer.Argument(help="A finished experiment, or a model folder.")]
DeviceOption = Annotated[Device, typer.Option(help="`auto` takes a GPU if there is one.")]


def open_model(name: str, device: Device) -> "TrainedModel":
    """The model, which decodes as its experiment does."""
    folder, decoding = find_model(name)
    import torch

    from seqmill.engine.trained.model import TrainedModel
    from seqmill.models.hardware.devices import open_device

    return TrainedModel(folder, open_device(device, torch.get_num_threads()), decoding)


def find_model(name: str) -> tuple[Path, dict[str, Any] | None]:
    """The model's folder, and the sections to decode with if the folder does not hold them."""
    folder, root = Path(name), results_folder() / "experiments"
    if not (folder / "model.json").is_file():
        if plan := _plan_with(name.partition("/")[0]):
            return planned_model(plan, name)
        # No config here has the name, as when one only looks at a colleague's store.
        if not (folder := root / name / "model").exists():
            models = [*root.glob("*/model"), *root.glob("*/*=*/model")]
            linked = [each.parent.relative_to(root).as_posix() for each in models if each.exists()]
            raise UserError(
                f"`{name}` is neither a model folder nor a finished experiment in {root}. "
                + did_you_mean(name, linked)
            )
    check_code_of_model(folder)
    return folder, decoding_beside(folder)


def _plan_with(experiment: str) -> Plan | None:
    """Plan this project's config as it is now. The links would not do, as they change only when
    `snakemake` runs. Of several configs with this experiment, the last one that ran counts."""
    results = results_folder()
    ran, owner = configs_of_this_project(results), config_behind(results, experiment)
    sources = [each.source for each in sorted(ran, key=lambda each: each != owner)]
    as_written = [ConfigSource(each.files) for each in sources]
    faults = []
    for source in (*as_written, ConfigSource(), *sources):
        if all(path.is_file() for path in source.paths):
            config = source.read()
            if experiment in (config.get("experiments") or ()):
                try:
                    return Plan(config, results)
                except UserError as error:  # It may need what `--config` gave it.
                    faults.append(error)
    if faults:
        raise faults[0]
    return None
