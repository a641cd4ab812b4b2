"""`seqmill export`."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from seqmill.cli.models import ModelArgument, find_model
from seqmill.errors import UserError


def export(
    model: ModelArgument,
    folder: Annotated[Path, typer.Argument(help="A new folder for the exported model.")],
    quantization: Annotated[str, typer.Option(help="float32, float16, int8, ...")] = "float32",
) -> None:
    """Export a softmax Transformer to CTranslate2, or a pretrained model to transformers."""
    source = find_model(model)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists. Name a new folder.")
    from seqmill.families.trained import TrainedModel

    trained = TrainedModel(source)
    family = trained.folder.family
    with tempfile.TemporaryDirectory() as draft:
        family.export_model(trained, Path(draft), quantization)
        folder.mkdir(parents=True, exist_ok=True)
        for path in Path(draft).iterdir():
            shutil.move(path, folder)
    print(f"Exported to {folder}")
