"""`seqmill align`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from seqmill.cli.models import DeviceOption, ModelArgument, open_model
from seqmill.cli.notes import notes_on_stderr
from seqmill.errors import UserError


def align(
    model: ModelArgument,
    audio: Annotated[Path, typer.Argument(help="A recording of any length.")],
    text: Annotated[Path, typer.Argument(help="A text file with all that is said in it.")],
    encoding: Annotated[
        str | None, typer.Option(help="The encoding of a text that is not Unicode.")
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    for path in (audio, text):
        if not path.is_file():
            raise UserError(f"there is no file {path}")
    from seqmill.engine.trained.word_times import aligned_ctm

    with notes_on_stderr():
        ctm = aligned_ctm(open_model(model, device), audio, text, encoding)
    sys.stdout.buffer.write(ctm.encode(errors="surrogateescape"))
