"""How commands name a trained model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from seqmill.errors import UserError, did_you_mean
from seqmill.store.folder import JobFolder, results_folder

ModelArgument = Annotated[str, typer.Argument(help="A finished experiment, or a model folder.")]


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


def decode_settings(name: str, changes: list[str]) -> dict[str, Any]:
    """An experiment's `decode` section, or none for a model folder, with `key=value` changes."""
    from seqmill.plan.config_file import read_value
    from seqmill.steps.task import Task

    decode, output = {}, find_model(name).parent / "dev.hyp"
    if output.is_symlink() and output.exists():
        job = JobFolder(output.resolve().parent.parent)
        decode = Task(job, job.order()).settings["sections"].get("decode", {})
    for change in changes:
        key, is_pair, value = change.partition("=")
        if not is_pair:
            raise UserError(f"`--decode {change}`: write it as key=value, such as beam=8")
        decode[key] = read_value(value)
    return decode
