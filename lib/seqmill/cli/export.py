"""`seqmill export`."""

import shutil
import tempfile
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated

import typer

from seqmill.cli.models import ModelArgument, open_model
from seqmill.errors import UserError


def export(
    model: ModelArgument,
    folder: Annotated[Path, typer.Argument(help="A new folder for the exported model.")],
    quantization: Annotated[str, typer.Option(help="float32, float16, int8, ...")] = "float32",
    inexact: Annotated[
        bool,
        typer.Option("--inexact", help="Export even if the outputs will not be the model's own."),
    ] = False,
) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists. Name a new folder.")
    trained = open_model(model, "cpu")
    family, settings = trained.folder.family, trained.folder.settings()
    if family.exporter is None:
        raise UserError(f"models of the family `{family.name}` cannot be exported")
    write = partial(resolve_name(family.exporter), trained.model, settings, trained.folder.assets)
    with tempfile.TemporaryDirectory() as draft:
        without = ["it leaves out `decode.rescore`"] * trained.folder.is_rescored
        differences = "; ".join([*write(Path(draft), quantization), *without])
        if differences and not inexact:
            raise UserError(
                f"the export would not give the outputs of `{model}`: {differences}. To export it "
                "all the same, add `--inexact`."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for path in Path(draft).iterdir():
            shutil.move(path, folder)
    print(f"Exported to {folder}" + f". Note that {differences}." * bool(differences))
