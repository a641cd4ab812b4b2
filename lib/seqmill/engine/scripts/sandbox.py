"""Where a step cannot be traced, it runs in a sandbox in place of the project's folder.

The sandbox has the project's folders, and links to the files that the step names or mentions.
Every other file is a broken link, so the step still finds it by a pattern, but fails to open it.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from seqmill.engine.store.opened.files import is_users

MOST_ENTRIES = 20_000
"""Folders beyond this many entries, such as a corpus of audio files, become one broken link."""
UNDECLARED = "/undeclared/in/the/step"


@contextmanager
def sandboxed_project(
    folder: Path, declared: Iterable[Path], results: Path, note_written: Callable[[Path], None]
) -> Iterator[None]:
    project, files = Path.cwd(), set(declared)
    above_declared = {parent for path in files for parent in path.parents}
    waiting, entries = [project], 0
    for real in waiting:  # Breadth first: the list grows as it is read.
        (folder / real.relative_to(project)).mkdir()
        for path in real.iterdir():
            entries += 1
            is_environment = path.is_dir() and not is_users(path / "any")
            is_small = entries < MOST_ENTRIES and not path.is_symlink()
            if path in files or is_environment:
                (folder / path.relative_to(project)).symlink_to(path)
            elif path in above_declared or (is_small and path.is_dir() and path != results):
                waiting.append(path)
            else:
                (folder / path.relative_to(project)).symlink_to(UNDECLARED)
    try:
        yield
    finally:
        for path in _move_new_files(folder, project):
            note_written(path)


def _move_new_files(folder: Path, project: Path) -> Iterator[Path]:
    """What the step has written outside `{out}` belongs in the project."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                target = project / path.relative_to(folder)
                target.parent.mkdir(parents=True, exist_ok=True)
                yield Path(shutil.move(path, target))


def undeclared_in(message: str, folder: Path) -> list[str]:
    """The undeclared files that a failed step's last lines mention."""
    words = set(re.findall(r"[\w.-]+", message.replace(str(folder), "")))
    hidden = (
        path
        for parent, _, names in os.walk(folder)
        for path in (Path(parent, name) for name in names)
        if path.is_symlink() and str(path.readlink()) == UNDECLARED
    )
    mentioned = (p for p in hidden if p.name in words or (p.suffix == ".py" and p.stem in words))
    return sorted(str(path.relative_to(folder)) for path in mentioned)
