"""Reading config files as YAML 1.2, in which `no` is a string and `1e-4` is a number."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import ConstructorError, DuplicateKeyError, SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.scanner import Scanner, ScannerError

from seqmill.errors import UserError
from seqmill.files.lines import read_lines
from seqmill.settings import expand_home, merged

DEFAULT_CONFIG = Path("config/config.yaml")
MOST_LEVELS, MOST_VALUES = 50, 1_000_000
TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep. Is a closing bracket missing?"

# The values of these keys are ids or names, so `007` and `1.10` are not the numbers 7 and 1.1.
_NAME_KEYS = re.compile(
    r"(exclude_)?speakers|translators|classes|\w+_(white|black)list|\w+_columns?"
    r"|file|folder|path|member|sha256"
)
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_PLAIN_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")


@dataclass(frozen=True)
class ConfigSource:
    """The values of `--configfile` and `--config`. Later files override earlier ones."""

    files: Iterable[Path] = ()
    overrides: Mapping[str, Any] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        return list(map(Path, self.files)) or [DEFAULT_CONFIG]

    def read(self) -> dict[str, Any]:
        written: dict[str, Any] = {}
        for path in self.paths:
            written = merged(written, read_config(path))
        return merged(written, self.overrides)


class _Scanner(Scanner):
    def fetch_more_tokens(self) -> Any:
        if self.flow_level + len(self.indents) > MOST_LEVELS:
            raise ScannerError(problem=TOO_DEEP, problem_mark=self.reader.get_mark())
        return super().fetch_more_tokens()


class _Constructor(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        _check_size(node, 0, {})
        _keep_names_as_typed(node)
        return super().construct_document(node)


# Dates stay text, as `revision: 2026-03-01` is a label.
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _keep_names_as_typed(node: Node) -> None:
    if isinstance(node, SequenceNode):
        for child in node.value:
            _keep_names_as_typed(child)
    elif isinstance(node, MappingNode):
        is_from_hub = any(key.value == "hf" for key, _ in node.value)
        for index, (key, value) in enumerate(node.value):
            if _NAME_KEYS.fullmatch(str(key.value)) or (is_from_hub and key.value == "revision"):
                node.value[index] = (key, _as_typed(value))
            if key.value != "params":  # Only the user's code knows what those mean.
                _keep_names_as_typed(value)


def _as_typed(node: Node) -> Node:
    """A copy, as an alias may also use the node as a number. A plain integer loses nothing."""
    if isinstance(node, SequenceNode):
        return SequenceNode(node.tag, list(map(_as_typed, node.value)), node.start_mark)
    if node.tag in _NUMBER_TAGS and not _PLAIN_INTEGER.fullmatch(str(node.value)):
        return ScalarNode("tag:yaml.org,2002:str", node.value, node.start_mark)
    return node


def _check_size(node: Node, level: int, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """Count a node's values and nesting depth with its YAML aliases expanded, and refuse a node
    that is over either limit."""
    if id(node) not in known and level <= MOST_LEVELS:
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            children = [child for pair in node.value for child in pair]
        sizes = [_check_size(child, level + 1, known) for child in children]
        levels = 1 + max((levels for _, levels in sizes), default=0)
        known[id(node)] = (1 + sum(values for values, _ in sizes), levels)
    values, levels = known.get(id(node), (1, 1))
    if level + levels > MOST_LEVELS + 1:
        raise ConstructorError(problem=TOO_DEEP, problem_mark=node.start_mark)
    if values > MOST_VALUES:
        problem = f"with its aliases written out, it has over {MOST_VALUES:,} values, the limit"
        raise ConstructorError(problem=problem, problem_mark=node.start_mark)
    return values, levels


def _load(text: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Constructor = _Scanner, _Constructor
    return yaml.load(text)


def read_value(text: str) -> Any:
    """Parse one value from the command line as YAML, as if it stood in a config."""
    try:
        return _load(text)
    except YAMLError:
        return text


def read_config(path: Path, including: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Read a config file and those that it names in `include`. Its own values override theirs."""
    config = _read_one(path)
    names = config.pop("include", None) or []
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise UserError(f"{path}: `include` must be the path of a config file, or a list of them")
    chain, below = (*including, path), dict[str, Any]()
    for included in (path.parent / expand_home(name) for name in names):
        if not included.is_file():
            raise UserError(
                f"{path}: `include`: there is no file {included}. A relative path starts from the "
                "folder of the file that includes it."
            )
        if included.resolve() in (each.resolve() for each in chain):
            circle = " -> ".join(map(str, (*chain, included)))
            raise UserError(f"{path}: `include` goes in a circle: {circle}")
        below = merged(below, read_config(included, chain))
    return merged(below, config)


def _read_one(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"there is no config at {path}. Name one with `--configfile`.")
    try:
        config = _load("\n".join(read_lines(path)) + "\n")
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        if isinstance(error, DuplicateKeyError):
            problem = f"{str(problem).partition(' with value')[0]}. Give each key once."
        raise UserError(f"{path}{f', line {mark.line + 1}' if mark else ''}: {problem}") from None
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold the sections `corpora` and `experiments`")
    return config
