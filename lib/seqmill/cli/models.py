"""How commands name a trained model."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqmill.errors import UserError, did_you_mean
from seqmill.store.folder import JobFolder, results_folder

if TYPE_CHECKING:
    from seqmill.families.trained import TrainedModel


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


ModelArgument = Annotated[str, typer.Argument(help="A finished experiment, or a model folder.")]
DeviceOption = Annotated[Device, typer.Option(help="`auto` takes a GPU if there is one.")]


def find_model(name: str) -> Path:
    if (Path(name) / "model.json").is_file():
        return Path(name)
    root = results_folder() / "experiments"
    models = [*root.glob("*/model"), *root.glob("*/*=*/model")]
    finished = {model.parent.relative_to(root).as_posix(): model for model in models}
    if name not in finished:
        raise UserError(
            f"`{name}` is neither a model folder nor a finished experiment in {root}. "
            + did_you_mean(name, finished)
        )
    return finished[name]


def open_model(name: str, device: Device) -> "TrainedModel":
    folder = find_model(name)
    import torch

    from seqmill.families.trained import TrainedModel
    from seqmill.networks.devices import open_device

    return TrainedModel(folder, open_device(device, torch.get_num_threads()))


def decode_settings(name: str, changes: list[str]) -> dict[str, Any]:
    """An experiment's `decode` section, or none for a model folder, with `key=value` changes."""
    from seqmill.plan.config_file import read_value

    decode = {} if find_model(name) == Path(name) else _last_decoded_with(name)
    for change in changes:
        key, is_pair, value = change.partition("=")
        if not is_pair:
            raise UserError(f"`--decode {change}`: write it as key=value, such as beam=8")
        decode[key] = read_value(value)
    return decode


def _last_decoded_with(experiment: str) -> dict[str, Any]:
    from seqmill.steps.task import Task

    output = find_model(experiment).parent / "dev.hyp"
    if not output.exists():
        print(f"seqmill: `{experiment}` has yet to decode, so defaults apply", file=sys.stderr)
        return {}
    job = JobFolder(output.resolve().parent.parent)
    return Task(job, job.spec()).settings["sections"].get("decode", {})
