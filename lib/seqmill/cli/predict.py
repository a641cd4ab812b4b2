"""`seqmill predict`."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated

import typer

from seqmill.cli.models import Device, DeviceOption, ModelArgument, decode_settings, open_model
from seqmill.errors import UserError
from seqmill.files.lines import read_lines


def predict(
    model: ModelArgument,
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Text with one input a line, or audio. By default, standard input."),
    ] = None,
    decode: Annotated[
        list[str] | None, typer.Option(help="A setting of the search, such as beam=8.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of text that is not Unicode.")] = None,
    device: DeviceOption = Device.AUTO,
) -> None:
    """Print a model's output, one line for each input. For speech, standard input lists files."""
    for path in files or []:
        if str(path) != "-" and (path.is_dir() or not path.exists()):
            raise UserError(f"there is no file {path}")
    settings, trained = decode_settings(model, decode or []), open_model(model, device)
    inputs = _inputs(files or [Path("-")], trained.folder.family.item.comes_as_file, encoding)
    for text in trained.outputs(inputs, settings):
        sys.stdout.buffer.write(" ".join(text.splitlines()).encode() + b"\n")


def _inputs(paths: list[Path], are_files: bool, encoding: str | None) -> Iterator[str]:
    for path in paths:
        if path.is_file() and are_files:
            yield str(path)
        elif path.is_file():
            yield from read_lines(path, encoding, keep_blank_end=True)
        else:
            yield from (line for line in _piped_lines(path, encoding) if line or not are_files)


def _piped_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Through a file, so that a pipe may be compressed or encoded in every way that a file may."""
    if str(path) == "-" and sys.stdin.isatty():
        print("Type one input a line, then Ctrl-D.", file=sys.stderr)
    with (
        NamedTemporaryFile() as copy,
        sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe,
    ):
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        try:
            yield from read_lines(Path(copy.name), encoding, keep_blank_end=True)
        except UserError as error:
            raise UserError(str(error).replace(copy.name, "the piped input")) from None
