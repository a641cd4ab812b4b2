"""The code behind a result: its fingerprint, and a frozen copy for jobs that wait."""

import ast
import dis
import hashlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from seqmill.files.atomic import read_json, write_json
from seqmill.store.job import hash_of

PACKAGE = Path(__file__).resolve().parent.parent

# These move data about and compute none of it.
PLUMBING = (
    "seqmill.errors",
    "seqmill.extend",
    "seqmill.settings",
    "seqmill.store",
    "seqmill.files.atomic",
    "seqmill.families.family",
    "seqmill.steps.task",
    "seqmill.runner.torchrun",
    "seqmill.progress",
)
MOST_REMEMBERED = 1000

_parsed: dict[str, tuple[str, list[str]]] = {}
"""The fingerprint and the imports of a source, by its digest."""


def fingerprints(modules: Iterable[str]) -> dict[str, str]:
    """A fingerprint for each of these modules, and for all that they import from their own
    packages, from seqmill or from the working directory."""
    found: dict[str, str] = {}
    waiting = list(modules)
    roots = {top: _root_of(top) for top in {module.partition(".")[0] for module in waiting}}
    while waiting:
        module = waiting.pop()
        if module in found or module.startswith(PLUMBING):
            continue
        path = _path_of(module, roots | {"seqmill": PACKAGE.parent})
        if read := _read(path):
            found[module], imports = read
            package = module if path.stem == "__init__" else module.rpartition(".")[0]
            with suppress(ImportError):  # The job itself reports a wrong relative import.
                waiting += [resolve_name(name, package) for name in imports]
    return dict(sorted(found.items()))


@cache
def modules_behind(code: Callable[..., Any] | str) -> list[str]:
    """The modules that do the work of a function, which may be given as `module:function`.

    seqmill's families and steps import those inside their functions, so only they count there.
    """
    if isinstance(code, str):
        return [code.partition(":")[0]]
    if not code.__module__.startswith("seqmill."):
        return [code.__module__]
    instructions = dis.get_instructions(code)
    return [each.argval for each in instructions if each.opname == "IMPORT_NAME"]


def fingerprint(source: str) -> str:
    """The same for sources that differ in layout, comments or docstrings, on every Python."""
    return hash_of(_essence(ast.parse(source)))


def _root_of(top: str) -> Path:
    """The folder that holds a top-level module or package."""
    spec = find_spec(top)
    if spec is None or spec.origin is None:
        return Path.cwd()
    return Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]


def _path_of(module: str, roots: dict[str, Path]) -> Path:
    names = module.split(".")
    path = roots.get(names[0], Path.cwd()).joinpath(*names)
    # In seqmill a package's own file is left out: it holds a registry, which imports every member.
    return (
        path / "__init__.py" if path.is_dir() and names[0] != "seqmill" else path.with_suffix(".py")
    )


@contextmanager
def remembered_fingerprints(results: Path, *, save: bool) -> Iterator[None]:
    """Within the block, no source is parsed that an earlier command has parsed."""
    path = results / "store" / "fingerprints.json"
    _parsed.update(read_json(path) or {})
    known = len(_parsed)
    yield
    if save and len(_parsed) > known:
        write_json(path, dict(list(_parsed.items())[-MOST_REMEMBERED:]))


def _read(path: Path) -> tuple[str, list[str]] | None:
    if not path.is_file():
        return None
    source = path.read_bytes()
    if (digest := hashlib.sha256(source).hexdigest()[:16]) not in _parsed:
        _parsed[digest] = _parse(source)
    return _parsed[digest]


def _parse(source: bytes) -> tuple[str, list[str]]:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return "unparsable", []
    imports = []
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (node.module or "")
            below = origin + "." * bool(node.module)
            imports += [origin, *(below + alias.name for alias in node.names)]
        elif isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
    return hash_of(_essence(tree)), imports


def _essence(node: Any) -> Any:
    if isinstance(node, list):
        return [_essence(child) for child in node if not _is_docstring(child)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # Pythons cut an f-string's text into different pieces.
        parts = [
            part.value if isinstance(part, ast.Constant) else hash_of(_essence(part))
            for part in node.values
        ]
        return ["f", "".join(map(str, parts))]
    if isinstance(node, ast.AST):  # Newer Pythons add fields, which are empty for older syntax.
        fields = {name: _essence(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value}]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def git_commit() -> str | None:
    """That of the working directory, with `-dirty` if it has changes."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None


def freeze_package(results: Path) -> Path:
    """A folder for PYTHONPATH that holds seqmill as it is now, safe from later edits."""
    contents = {
        path.relative_to(PACKAGE): path.read_bytes()
        for path in sorted(PACKAGE.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    digests = {str(name): hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    frozen = (results / "store" / "code" / hash_of(digests)).absolute()
    if not frozen.is_dir():
        frozen.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=frozen.parent, prefix="."))
        shutil.copymode(frozen.parent, draft)  # Colleagues who share the store must read it.
        for name, content in contents.items():
            path = draft / "seqmill" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        try:
            draft.rename(frozen)
        except OSError:
            shutil.rmtree(draft)
            if not frozen.is_dir():  # Otherwise another run froze the same code first.
                raise
    return frozen
