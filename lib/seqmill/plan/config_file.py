"""Reading config files as YAML 1.2, where `no` is a word and `1e-4` a number."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor

from seqmill.errors import UserError
from seqmill.files.lines import read_lines


class _Constructor(SafeConstructor):
    """Dates stay text, as `revision: 2026-03-01` is a label."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _load(text: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml.load(text)


def read_value(text: str) -> Any:
    """One value from a command line, as a config would read it."""
    try:
        return _load(text)
    except YAMLError:
        return text


def read_config(path: Path) -> dict[str, Any]:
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
