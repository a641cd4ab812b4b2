"""Placeholders in a step's command, such as `{out}` and `{inputs.source}`."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from seqmill.engine.scripts.shell import LITERAL_DOCUMENT, open_quote, words_read
from seqmill.engine.store.opened.mentions import SCRIPT_SUFFIXES
from seqmill.errors import did_you_mean

# Only a plain name in braces is a placeholder. So `${HOME}` and `awk '{print $1}'` are left alone.
_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w.-]*\})\}|(?<!\$)\{([A-Za-z_][\w.-]*)\}")

Command = str | Sequence[str]
Values = Mapping[str, list[str]]
"""The words that each placeholder stands for. A list of inputs or values gives several."""


def placeholder_values(
    inputs: Mapping[str, Any], params: Mapping[str, Any], out: object, threads: int
) -> Values:
    values = {"out": out, "threads": threads}
    values |= {f"inputs.{name}": paths for name, paths in inputs.items()}
    values |= {f"params.{name}": value for name, value in params.items()}
    return {
        name: list(map(_as_text, value if isinstance(value, list) else [value]))
        for name, value in values.items()
    }


def _as_text(value: Any) -> str:
    return str(value) if isinstance(value, str | Path) else json.dumps(value, ensure_ascii=False)


def check_placeholders(command: Command, inputs: Iterable[str], params: Iterable[str]) -> None:
    known = placeholder_values(dict.fromkeys(inputs), dict.fromkeys(params), "", 1)
    for word in [command] if isinstance(command, str) else command:
        for match in _PLACEHOLDER.finditer(word):
            name = match[2]
            is_literal = (
                isinstance(command, str) and open_quote(word[: match.start()]) == LITERAL_DOCUMENT
            )
            if name in known and is_literal:
                raise ValueError(
                    f"`{{{name}}}` is in a here-document whose delimiter is quoted, where bash "
                    "substitutes nothing. Remove those quotes, or pass the value as an argument."
                )
            if name and name not in known:
                hint = did_you_mean(f"{{{name}}}", (f"{{{each}}}" for each in known))
                raise ValueError(
                    f"the command has the unknown placeholder `{{{name}}}`. {hint} To pass the "
                    f"braces on as they are, write `{{{{{name}}}}}`."
                )


def command_line(
    command: Command, values: Values, copies: Mapping[Path, Path]
) -> tuple[list[str], dict[str, str]]:
    """The words to run, and the environment variables that they need.

    A word that names a script in `copies` is replaced by the path of its copy.
    """
    if isinstance(command, str):
        return _for_bash(command, values, copies)
    words: list[str] = []
    for word in command:
        whole = _PLACEHOLDER.fullmatch(word)
        if whole and whole[2]:
            words += values[whole[2]]
        elif copy := _copy_of(word, copies):
            words.append(str(copy))
        else:
            words.append(_PLACEHOLDER.sub(lambda m: m[1] or " ".join(values[m[2]]), word))
    return words, {}


def is_script(word: str) -> bool:
    """Whether the word names a script. Only such words are replaced by the path of a snapshot."""
    return word.endswith(SCRIPT_SUFFIXES) or ("/" in word and os.access(word, os.X_OK))


def _copy_of(word: str, copies: Mapping[Path, Path]) -> Path | None:
    return copies.get(Path(word).absolute()) if is_script(word) else None


def _for_bash(
    script: str, values: Values, copies: Mapping[Path, Path]
) -> tuple[list[str], dict[str, str]]:
    """Pass the values to bash as environment variables, so that it never runs their text as
    code."""
    variables: dict[str, str] = {}

    def variable(value: str, quote: str) -> str:
        name = f"SEQMILL_VALUE_{len(variables)}"
        variables[name] = value
        return {"": f'"${name}"', '"': f"${{{name}}}", "'": f"'\"${name}\"'"}[quote]

    def fill(match: re.Match[str]) -> str:
        quote = open_quote(match.string[: match.start()])
        return match[1] or " ".join(variable(value, quote) for value in values[match[2]])

    script = _PLACEHOLDER.sub(fill, script)
    for word in reversed(list(words_read(script))):
        if copy := _copy_of(word.text, copies):
            script = script[: word.start] + shlex.quote(str(copy)) + script[word.end :]
    return ["bash", "-e", "-o", "pipefail", "-c", script], variables
