"""How commands name a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from seqmill.errors import UserError, did_you_mean
from seqmill.store.folder import results_folder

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
