"""`seqmill chat`."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from pkgutil import resolve_name
from typing import Annotated

import typer

from seqmill.cli.models import DeviceOption, ModelArgument, open_model
from seqmill.errors import UserError

PROMPT = "> "


def chat(
    model: ModelArgument,
    temperature: Annotated[
        float | None, typer.Option(help="Sampling temperature. Lower is less random.")
    ] = None,
    beam: Annotated[int | None, typer.Option(help="Beam size. 1 is plain sampling.")] = None,
    top_n: Annotated[
        int | None, typer.Option(help="Sample from only the n likeliest units.")
    ] = None,
    relevance: Annotated[
        float | None, typer.Option(help="Penalises generic replies. Try up to 0.4.")
    ] = None,
    max_length: Annotated[
        int | None, typer.Option(help="The maximum length of a reply, in units.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Makes a chat repeatable.")] = None,
    device: DeviceOption = "auto",
) -> None:
    trained = open_model(model, device)
    decode = {
        "temperature": temperature,
        "beam": beam,
        "top_n": top_n,
        "relevance": relevance,
        "max_length": max_length,
        "seed": secrets.randbits(63) if seed is None else seed,
    }
    given = {key: value for key, value in decode.items() if value is not None}
    folder = trained.folder
    experiments = (folder.sections | folder.decoding).get("decode", {})
    if folder.family.chat is None:
        raise UserError(f"models of the family `{folder.family.name}` cannot chat")
    partner = resolve_name(folder.family.chat)(trained, experiments | given)

    # A character that the locale cannot encode, such as an emoji, must not crash the chat.
    sys.stdin.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for line in _typed() if sys.stdin.isatty() else sys.stdin:
        try:
            for piece in partner.respond(line):
                print(piece, end="", flush=True)
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
        print(flush=True)


def _typed() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (It gives `input` a history and the arrow keys.)

    print("Type --help for commands. Ctrl-C stops a reply, and Ctrl-D ends the chat.")
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input(PROMPT)
    print()
