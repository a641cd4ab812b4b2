"""`seqmill predict`."""

import shutil
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from seqmill.cli.models import DeviceOption, ModelArgument, open_model
from seqmill.cli.notes import notes_on_stderr
from seqmill.data.corpora.speech.utterance import TranslatedUtterance, Utterance
from seqmill.engine.plan.config.source import read_value
from seqmill.errors import UserError
from seqmill.files.lines import read_lines

if TYPE_CHECKING:
    from seqmill.engine.trained.model import TrainedModel


def predict(
    model: ModelArgument,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Text files with one input per line, or audio files. By default, standard input."
        ),
    ] = None,
    decode: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A `decode` setting, such as beam=8."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The encoding of input that is not Unicode.")
    ] = None,
    device: DeviceOption = "auto",
    form: Annotated[
        Literal["text", "segments", "srt", "ctm"],
        typer.Option(
            "--format",
            help="For speech: `text` (one line per file), `segments` (one line with times per "
            "stretch between pauses), `srt` (subtitles) or `ctm` (words with times).",
        ),
    ] = "text",
    pause: Annotated[
        float, typer.Option(min=0.05, help="The shortest pause, in seconds, to cut long audio at.")
    ] = 0.5,
    longest: Annotated[
        float, typer.Option(min=1, help="Audio is cut if it is longer than this, in seconds.")
    ] = 30.0,
) -> None:
    for path in files or []:
        if str(path) != "-" and (path.is_dir() or not path.exists()):
            raise UserError(f"there is no file {path}")
    settings, trained = _read_changes(decode or []), open_model(model, device)
    item = trained.folder.family.item
    inputs = _inputs(files or [Path("-")], item.comes_as_file, encoding)
    is_speech = item in (Utterance, TranslatedUtterance)
    if is_speech:
        texts = _transcripts(trained, inputs, settings, form, pause, longest)
    elif form == "text":
        texts = (" ".join(text.splitlines()) + "\n" for text in trained.outputs(inputs, settings))
    else:
        raise UserError(f"`--format {form}` is for models of speech")
    with notes_on_stderr():
        for text in texts:
            sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
            if is_speech:  # An hour of audio takes minutes, so show each piece at once.
                sys.stdout.buffer.flush()


def _read_changes(changes: list[str]) -> dict[str, Any]:
    decode = {}
    for change in changes:
        key, is_pair, value = change.partition("=")
        if not is_pair:
            raise UserError(f"`--decode {change}`: write it as key=value, such as beam=8")
        decode[key] = read_value(value)
    return decode


def _transcripts(
    trained: "TrainedModel",
    paths: Iterator[str],
    decode: dict[str, Any],
    form: str,
    pause_s: float,
    longest_s: float,
) -> Iterator[str]:
    from seqmill.data.audio.pauses import Cutting
    from seqmill.engine.trained import transcript_formats as formats
    from seqmill.engine.trained.recordings import transcribe
    from seqmill.search.speech import SpeechSearch

    translates = trained.folder.family.item is TranslatedUtterance
    if translates and form == "ctm":
        raise UserError(
            "the words of a translation have no times. Use `--format segments` or `srt`."
        )
    if form == "srt":
        if len(first_two := list(islice(paths, 2))) > 1:
            raise UserError("`--format srt` writes the subtitles of one file. Give one at a time.")
        paths = iter(first_two)
    search, cutting = trained.search(decode), Cutting(pause_s, longest_s)
    first_pass = getattr(search, "first_pass", search)
    if isinstance(first_pass, SpeechSearch):
        first_pass.needs_word_times = form in ("srt", "ctm") and not translates
        if first_pass.needs_word_times and first_pass is not search:
            raise UserError(
                "the words of a rescored transcript have no times. Use `--format segments`, or add "
                "`--decode rescore=null`."
            )
        cutting = Cutting(pause_s, longest_s, join=first_pass.prefers_long_pieces)
    elif form == "text":  # A user's own family may need the whole recording, so do not cut it.
        return formats.as_text(transcribe(trained, search, paths, None))
    pieces = transcribe(trained, search, paths, cutting)
    return getattr(formats, f"as_{form}")(
        formats.evenly_timed(pieces) if translates and form == "srt" else pieces
    )


def _inputs(paths: list[Path], are_files: bool, encoding: str | None) -> Iterator[str]:
    for path in paths:
        if path.is_file() and are_files:
            yield str(path)
        elif path.is_file():
            yield from read_lines(path, encoding, keep_blank_end=True)
        else:
            yield from (line for line in _piped_lines(path, encoding) if line or not are_files)


def _piped_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Read a pipe through a temporary file, so that it may be compressed or encoded like any
    file."""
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
