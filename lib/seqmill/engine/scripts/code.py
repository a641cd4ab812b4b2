"""Which files are the code of a step. They are hashed, so an edit to one runs the step again."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from seqmill.engine.scripts.placeholders import Command, is_script
from seqmill.engine.scripts.shell import words_read
from seqmill.engine.store.code.fingerprints import imports_of, source_files
from seqmill.engine.store.folder import in_project
from seqmill.errors import UserError
from seqmill.files.streams import list_files
from seqmill.own_code import allow_own_modules, is_seqmills
from seqmill.settings import expand_home

LARGEST_FROZEN_BYTES = 1 << 24
_PART = re.compile(r"""[^\s=()`'";|&<>]+""")
_FILE_NAME = re.compile(r"[\w./ -]*\w[./]\w[\w./ -]*")


@dataclass(frozen=True)
class Code:
    """A step's code files, as they are hashed: paths in the working directory are relative."""

    frozen: list[str]
    """The job runs copies of these, which are made when the command starts."""
    in_place: list[str]
    """Data, programs and installed modules. The job fails if one has changed meanwhile."""


def find_code(
    command: Command | None,
    function: str | None,
    listed: Iterable[str],
    params: Iterable[str],
    was_seen: Callable[[str], object],
    is_output: Callable[[Path], bool],
) -> Code:
    """Find a step's code files. `params` are the values of its `params`, as text. `was_seen` tells
    whether a missing file existed in an earlier run, and `is_output` whether a job has written it,
    as a step may write the log that its command names."""
    files = [path for name in listed for path in _files_within(expand_home(name))]
    in_place = list(_named_files(params, was_seen))
    if function:
        allow_own_modules()
        name = function.partition(":")[0]
        if not (modules := source_files([name]).values()) and not is_seqmills(name):
            raise UserError(
                f"there is no module `{name}`. It must be installed, or be in {Path.cwd()}."
            )
        files += [path for path in modules if _is_beside_the_snakefile(path, name)]
        in_place += modules
    elif command:
        words = [word.text for word in words_read(command)] if isinstance(command, str) else command
        in_place += (named := list(_named_files(words, was_seen)))
        files += [Path(word) for word in words if is_script(word) and Path(word) in named]
        for option, name in pairwise(words):
            if option == "-m" and name.replace(".", "_").isidentifier():  # As in `python -m name`.
                in_place += source_files([name, f"{name}.__main__"], Path.cwd()).values()
    for paths in (files, in_place):
        for script in [path for path in paths if path.suffix == ".py" and path.exists()]:
            paths += source_files(imports_of(script), script.parent).values()
    in_place = [path for path in in_place if not is_output(path)]
    frozen = {in_project(path.absolute()) for path in files if _can_freeze(path)}
    every = {in_project(path.absolute()) for path in (*files, *in_place)}
    return Code(sorted(frozen), sorted(every - frozen))


def _files_within(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"there is no file {path} (from {Path.cwd()})")
    return [file for file in list_files(path) if "__pycache__" not in file.parts]


def _named_files(words: Iterable[str], was_seen: Callable[[str], object]) -> Iterator[Path]:
    """The files that a command's words name, either as a whole word or inside one, as in
    `--list=stop.txt` or `"$(cat stop.txt)"`. Paths may be relative to the working directory or to a
    folder that follows `cd`."""
    names: list[str] = []
    for word in words:
        names += dict.fromkeys([word, *_PART.findall(re.sub(r">\s*\S+", "", word))])
    folders = ["", *(folder for word, folder in pairwise(names) if word == "cd")]
    for path in (os.path.join(folder, name) for folder in folders for name in names):  # noqa: PTH118
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a long word.)
            # A program such as /usr/bin/perl belongs to the machine, and not to the step.
            if not (path.startswith("/") and _is_program(Path(path))):
                yield Path(path)
        elif _FILE_NAME.fullmatch(path) and was_seen(str(Path(path))):
            yield Path(path)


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
    return path.exists() and path.stat().st_size <= LARGEST_FROZEN_BYTES and not _is_program(path)
