"""The files that code mentions by name.

This is a guess, for where nothing can be observed: what a compiled library or another program
opens, what a step needs where it cannot be traced, and what a job of release 0.2.0 has read.
"""

import ast
import os
import re
from collections.abc import Iterable
from pathlib import Path

from seqmill.engine.store.opened.files import paths_named_in

LARGEST_SCRIPT_BYTES = 1 << 20
SCRIPT_SUFFIXES = (
    *(".py", ".sh", ".bash", ".pl", ".perl", ".awk", ".sed"),
    *(".R", ".r", ".rb", ".jl", ".js"),
)
_READS = re.compile("load|read|from_|open|exists|is_?file|insert|append", re.IGNORECASE)
_MODEL_FILE = re.compile(r"\.(safetensors|h5|hdf5|onnx|gguf|bin|model|parquet|arrow|fst|arpa)$")


def texts_in(script: Path, *, only_read: bool = False) -> set[str]:
    """The words of a script, or the strings and imported modules of Python code. With `only_read`,
    only those strings that look as if a file of that name were read, and not written."""
    try:
        if script.suffix not in SCRIPT_SUFFIXES or script.stat().st_size > LARGEST_SCRIPT_BYTES:
            return set()
        if script.suffix != ".py":
            return words_in(script.read_text("utf-8", "replace"))
        nodes = list(ast.walk(ast.parse(script.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return set()
    texts = _strings_in(nodes)
    if only_read:
        calls = (ast.walk(node) for node in nodes if isinstance(node, ast.Call) and _reads(node))
        texts = {*filter(_MODEL_FILE.search, texts)}.union(*map(_strings_in, calls))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    modules += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    return texts | {name.replace(".", "/") + ".py" for name in modules}


def words_in(command: str) -> set[str]:
    """Without variables, and without the words after `>`, which name files to write."""
    return set(re.findall(r"[\w./~*+-]+", re.sub(r">\s*\S+|\$\{?\w+\}?", " ", command)))


def files_mentioned(scripts: Iterable[Path], *, only_read: bool = False) -> list[Path]:
    """The user's files that these scripts mention, and those that mentioned scripts mention. A name
    may start from the project, from the script's folder, or from a folder that it mentions."""
    waiting, found = list(scripts), dict[Path, None]()
    for script in waiting:  # The list grows as it is read.
        texts = sorted(text for text in texts_in(script, only_read=only_read) if len(text) < 256)
        folders = [Path.cwd(), script.parent]
        folders += filter(Path.is_dir, paths_named_in(_below(folders, texts)))
        for path in filter(Path.is_file, paths_named_in(_below(folders, texts))):
            if path not in found:
                found[path] = None
                waiting.append(path)
    return list(found)


def _below(folders: list[Path], texts: list[str]) -> list[str]:
    # A text such as "/helper.py" is often joined to a folder that is computed.
    names = [*texts, *(text[1:] for text in texts if text.startswith("/"))]
    return [os.path.join(folder, name) for folder in folders for name in names]  # noqa: PTH118


def _strings_in(nodes: Iterable[ast.AST]) -> set[str]:
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    return {value for value in values if isinstance(value, str)}


def _reads(call: ast.Call) -> bool:
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    modes = {"w", "wb", "wt", "a", "ab", "x"}
    return bool(_READS.search(name)) and modes.isdisjoint(_strings_in(ast.walk(call)))
