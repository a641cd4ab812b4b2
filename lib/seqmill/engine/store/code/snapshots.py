"""Snapshots of the code, taken when a command starts, so that edits do not affect queued jobs."""

import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from seqmill.engine.store.code.fingerprints import PACKAGE
from seqmill.engine.store.job import hash_of
from seqmill.project import project_files


def freeze_package(results: Path) -> Path:
    """Snapshot seqmill itself, and return the folder to put on PYTHONPATH."""
    files = {
        f"seqmill/{path.relative_to(PACKAGE)}": path
        for path in sorted(PACKAGE.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    # A user's own rule starts Snakemake again on its node, and that reads seqmill's rules too.
    home = project_files()
    for path in (home / "Snakefile", *sorted(home.glob("workflow/rules/*.smk"))):
        files[f"seqmill/workflow-files/{path.relative_to(home)}"] = path
    return _freeze(results, files)


def freeze_own_files(results: Path, paths: Sequence[Path]) -> dict[str, str]:
    """Snapshot the user's files, and return the path of each copy within the store. The copies keep
    their relative paths, so a script still finds the modules beside it."""
    if not paths:
        return {}
    base = os.path.commonpath([Path.cwd(), *(path.parent for path in paths)])
    files = {os.path.relpath(path, base): path for path in paths}
    frozen = _freeze(results, files)
    return {str(path): f"code/{frozen.name}/{name}" for name, path in files.items()}


def _freeze(results: Path, files: Mapping[str, Path]) -> Path:
    contents = {name: path.read_bytes() for name, path in files.items()}
    executable = sorted(name for name, path in files.items() if path.stat().st_mode & stat.S_IXUSR)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    frozen = (results / "store" / "code" / hash_of([digests, executable])).absolute()
    if frozen.is_dir():
        if all(_holds(frozen / name, content) for name, content in contents.items()):
            return frozen
        shutil.rmtree(frozen)  # It is damaged, as after a power cut.
    frozen.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=frozen.parent, prefix="."))
    shutil.copymode(frozen.parent, draft)  # Colleagues who share the store must read it.
    for name, content in contents.items():
        path = draft / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        if name in executable:
            path.chmod(path.stat().st_mode | 0o111)
    try:
        draft.rename(frozen)
    except OSError:
        shutil.rmtree(draft)
        if not frozen.is_dir():  # Otherwise another run froze the same code first.
            raise
    return frozen


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def import_from_copies(results: Path, frozen: Mapping[str, str]) -> None:
    """From now on, this process imports the user's modules from their frozen copies."""
    if frozen:
        copies = {path: (results / "store" / copy).absolute() for path, copy in frozen.items()}
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _FrozenFinder(copies))


class _FrozenFinder(MetaPathFinder):
    """Imports modules from their snapshots. `__file__` stays the original path, so that a module
    still finds the data files beside it."""

    def __init__(self, copies: Mapping[str, Path]) -> None:
        self._copies = copies
        originals = map(Path, copies)
        self._names = {
            each.parent.name if each.stem == "__init__" else each.stem for each in originals
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        last = name.rpartition(".")[2]
        if last not in self._names:
            return None
        for folder in path or sys.path:
            for ending in (f"{last}/__init__.py", f"{last}.py"):
                original = str(Path(folder, ending).absolute())
                if original in self._copies:
                    loader = _FrozenLoader(name, original, self._copies[original])
                    return spec_from_file_location(name, original, loader=loader)
                if Path(original).is_file():  # A library comes first on the search path.
                    return None
        return None


class _FrozenLoader(SourceFileLoader):
    def __init__(self, name: str, original: str, copy: Path) -> None:
        super().__init__(name, original)
        self._copy = copy

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._copy.read_bytes(), self._copy, "exec", dont_inherit=True)
