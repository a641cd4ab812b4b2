"""The code behind a result: which modules it consists of, and their fingerprints."""

import ast
import hashlib
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from seqmill.engine.store.job import hash_of
from seqmill.files.atomic import read_json_object, write_json
from seqmill.own_code import is_seqmills

PACKAGE = Path(__file__).resolve().parents[3]

# These modules only move data around and compute no results, so edits to them do not count.
NOT_FINGERPRINTED = (
    "seqmill.data.part.",
    "seqmill.errors.",
    "seqmill.extend.",
    "seqmill.own_code.",
    "seqmill.engine.steps.piecewise.",
    "seqmill.progress.",
    "seqmill.settings.",
    "seqmill.engine.steps.step.",
    "seqmill.engine.store.",
    "seqmill.wording.",
    "seqmill.files.atomic.",
    "seqmill.families.family.",
)
FAMILIES = "seqmill.families."
MOST_REMEMBERED = 2000
UNPARSABLE = "unparsable"

_parsed: dict[str, tuple[str, list[str]]] = {}
"""The fingerprint and the imports of a source, by its digest."""
_used: set[str] = set()


class _Source(NamedTuple):
    path: Path
    digest: str
    imports: list[str]
    """The absolute names of the modules that it imports."""


def fingerprints(modules: Iterable[str]) -> dict[str, str]:
    """The fingerprint of each of these modules, and of all that they import."""
    return {name: _parsed[source.digest][0] for name, source in _sources(modules, None).items()}


def code_of(step: str, modules: Iterable[str]) -> dict[str, str]:
    """The fingerprints of those modules that have a say in the result of a job of this step."""

    def counts(module: str) -> bool:
        if step in ("download", "digest", "step"):  # Here seqmill only fetches and starts things.
            return not is_seqmills(module)
        # A model sees the corpus only through the results of earlier jobs.
        is_reader = module.startswith(("seqmill.data.corpora.", "seqmill.files."))
        return not (is_reader and step in ("train", "package", "decode"))

    return {module: mark for module, mark in fingerprints(modules).items() if counts(module)}


def fingerprints_of_seqmill() -> dict[str, str]:
    paths = (path.relative_to(PACKAGE.parent) for path in PACKAGE.rglob("*.py"))
    return fingerprints(".".join(path.with_suffix("").parts) for path in paths)


def fingerprint_of_file(path: Path) -> str | None:
    """None if it is not valid Python."""
    mark = _parsed[_read(path)][0]
    return None if mark == UNPARSABLE else mark


def source_files(modules: Iterable[str], folder: Path | None = None) -> dict[str, Path]:
    """The files of the user's modules among these, and of all that they import from their own
    packages or from the working directory. With `folder`, they are looked for only there."""
    sources = _sources((name for name in modules if not is_seqmills(name)), folder)
    return {name: source.path for name, source in sources.items() if not is_seqmills(name)}


def hash_of_own_code(modules: Iterable[str]) -> str:
    found = fingerprints(modules)
    return hash_of({name: mark for name, mark in found.items() if not is_seqmills(name)})


def imports_of(script: Path) -> list[str]:
    """The modules that a Python script imports by their full names."""
    return [name for name in _parsed[_read(script)][1] if not name.startswith(".")]


def _sources(modules: Iterable[str], folder: Path | None) -> dict[str, _Source]:
    found: dict[str, _Source | None] = {}
    waiting = list(modules)
    own = [name for name in waiting if not is_seqmills(name)]
    roots = (
        {} if folder else {top: _root_of(top) for top in {name.partition(".")[0] for name in own}}
    )
    folder = folder or Path.cwd()
    while waiting:
        if (module := waiting.pop()) in found:
            continue
        if is_seqmills(module):
            source = _seqmills_source(module)
        else:
            source = _source(module, roots.get(module.partition(".")[0], folder))
            # Importing a module also runs its package's `__init__.py`.
            waiting += filter(None, [module.rpartition(".")[0]])
        found[module] = source
        if source:
            _used.add(source.digest)
            waiting += source.imports
    return {name: source for name, source in sorted(found.items()) if source}


@cache
def _seqmills_source(module: str) -> _Source | None:
    """One of seqmill's own modules. Its imports of libraries are dropped, so that a file in the
    working directory is not mistaken for a library of the same name."""
    if f"{module}.".startswith(NOT_FINGERPRINTED) or not (
        source := _source(module, PACKAGE.parent)
    ):
        return None
    # A family imports all of its parts, while a job runs only those that its step names.
    followed = FAMILIES if module.startswith(FAMILIES) else "seqmill."
    return source._replace(imports=[name for name in source.imports if name.startswith(followed)])


def _source(module: str, root: Path) -> _Source | None:
    if not (path := _path_of(module, root)).is_file():
        return None
    digest, imports = _read(path), []
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for name in _parsed[digest][1]:
        with suppress(ImportError):  # The job itself reports a wrong relative import.
            imports.append(resolve_name(name, package))
    return _Source(path, digest, imports)


def _root_of(top: str) -> Path:
    """The folder that holds a top-level module or package."""
    spec = find_spec(top)
    if spec is None or spec.origin is None:
        return Path.cwd()
    return Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]


def _path_of(module: str, root: Path) -> Path:
    path = root.joinpath(*module.split("."))
    # seqmill's own `__init__.py` files are left out: they hold registries that import everything.
    if not is_seqmills(module) and (path / "__init__.py").is_file():
        return path / "__init__.py"
    return path.with_name(f"{path.name}.py")


class RememberedSources:
    """Caches parsed sources in `store/sources.json`, so that later commands need not parse them."""

    def __init__(self, results: Path) -> None:
        self._path = results / "store" / "sources.json"
        stored = read_json_object(self._path)
        sources = stored.get("sources", {})
        self._stored = sources if stored.get("checksum") == hash_of(sources) else {}
        _parsed.update(self._stored)
        _used.clear()

    def save(self) -> None:
        if not _used <= self._stored.keys():
            others = [digest for digest in self._stored if digest not in _used][-MOST_REMEMBERED:]
            self._stored = {digest: _parsed[digest] for digest in (*others, *sorted(_used))}
            write_json(self._path, {"sources": self._stored, "checksum": hash_of(self._stored)})


def _read(path: Path) -> str:
    """Parse the file, unless that has been done, and return its key in `_parsed`."""
    source = path.read_bytes()
    if (digest := hashlib.sha256(source).hexdigest()[:16]) not in _parsed:
        _parsed[digest] = _parse(source)
    return digest


def _parse(source: bytes) -> tuple[str, list[str]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return UNPARSABLE, []
    return hash_of(_normalized(tree)), list(dict.fromkeys(_imports_within(tree)))


def _imports_within(node: ast.AST) -> Iterator[str]:
    """All imports, including those inside functions, but not those under `if TYPE_CHECKING`."""
    if isinstance(node, ast.ImportFrom):
        origin = "." * node.level + (node.module or "")
        below = origin + "." * bool(node.module)
        yield from (origin, *(below + alias.name for alias in node.names if alias.name != "*"))
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.Call) and (name := _imported_by_call(node)):
        yield name
    elif not (isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")):
        for child in ast.iter_child_nodes(node):
            yield from _imports_within(child)


def _imported_by_call(call: ast.Call) -> str | None:
    """The name in `import_module("name")` or `__import__("name")`."""
    function = getattr(call.func, "attr", getattr(call.func, "id", None))
    if function in ("import_module", "__import__") and call.args:
        name = getattr(call.args[0], "value", None)
        if isinstance(name, str) and re.fullmatch(r"\w+(\.\w+)*", name):
            return name
    return None


def _normalized(node: Any) -> Any:
    """The syntax tree as plain data, without docstrings or anything that varies with the Python
    version."""
    if isinstance(node, list):
        return [_normalized(child) for child in node if not _is_docstring(child)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    # Python versions split an f-string's text into different pieces.
    if isinstance(node, ast.JoinedStr):
        parts = [
            part.value if isinstance(part, ast.Constant) else hash_of(_normalized(part))
            for part in node.values
        ]
        return ["f", "".join(map(str, parts))]
    if isinstance(node, ast.AST):  # Newer Pythons add fields, which are empty for older syntax.
        fields = {name: _normalized(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value}]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def git_commit() -> str | None:
    """The working directory's git commit, followed by `-dirty` if there are uncommitted changes."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
