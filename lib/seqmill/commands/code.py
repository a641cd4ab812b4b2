"""Which files are the code of a step. They are hashed, so an edit to one runs the step again."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from seqmill.commands.placeholders import Command
from seqmill.commands.shell import words_read
from seqmill.errors import UserError
from seqmill.files.streams import list_files
from seqmill.own_code import allow_own_modules
from seqmill.store.code import imports_of, is_seqmills, source_files

LARGEST_FROZEN_BYTES = 1 << 24


@dataclass(frozen=True)
class Code:
    """Paths as they enter the hash: relative to the working directory if they lie in it."""

    frozen: list[str]
    """The job runs copies of these, which are made when the command starts."""
    in_place: list[str]
    """Programs, large files and installed modules. The job fails if one has changed meanwhile."""


def find_code(command: Command | None, function: str | None, listed: Iterable[str]) -> Code:
    files = [path for name in listed for path in _files_within(Path(name).expanduser())]
    in_place: list[Path] = []
    if function:
        allow_own_modules()
        name = function.partition(":")[0]
        in_place = _own_modules([name])
        if not in_place and not is_seqmills(name):
            raise UserError(
                f"there is no module `{name}`. It must be installed, or lie in {Path.cwd()}."
            )
        files += [path for path in in_place if _is_beside_the_snakefile(path, name)]
    elif command:
        words = [word.text for word in words_read(command)] if isinstance(command, str) else command
        files += _named_files(words)
        in_place += _named_files(
            word.partition("=")[2] for word in words
        )  # As in `--list=stop.txt`.
        for option, name in pairwise(words):
            if option == "-m" and name.replace(".", "_").isidentifier():  # As in `python -m name`.
                in_place += _own_modules([name, f"{name}.__main__"], Path.cwd())
    for script in [path for path in files if path.suffix == ".py" and path not in in_place]:
        files += _own_modules(imports_of(script), script.parent)
    frozen = {_shown(path) for path in files if _can_freeze(path)}
    return Code(sorted(frozen), sorted({_shown(path) for path in (*files, *in_place)} - frozen))


def _files_within(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"there is no file {path} (from {Path.cwd()})")
    return [file for file in list_files(path) if "__pycache__" not in file.parts]


def _named_files(words: Iterable[str]) -> Iterator[Path]:
    for word in words:
        # A program such as /usr/bin/perl belongs to the machine, and not to the step.
        if os.path.isfile(word) and not (word.startswith("/") and _is_program(Path(word))):  # noqa: PTH113 (Path.is_file raises for a long word.)
            yield Path(word)


def _own_modules(names: list[str], folder: Path | None = None) -> list[Path]:
    return [path for name, path in source_files(names, folder).items() if not is_seqmills(name)]


def _is_beside_the_snakefile(module: Path, name: str) -> bool:
    """Whether Python finds the module through the working directory, and not as a library."""
    folder = module.parent
    while (folder / "__init__.py").is_file() and folder != Path.cwd():
        folder = folder.parent
    return folder == Path.cwd() or module.is_relative_to(Path.cwd() / name.partition(".")[0])


def _is_program(path: Path) -> bool:
    """Whether the file is a compiled program."""
    if not os.access(path, os.X_OK):
        return False
    with path.open("rb") as file:
        return b"\0" in file.read(8192)


def _can_freeze(path: Path) -> bool:
    """A compiled program may look for libraries beside itself, so it stays where it is."""
    return path.stat().st_size <= LARGEST_FROZEN_BYTES and not _is_program(path)


def _shown(path: Path) -> str:
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
