"""The model families. Each is one folder, and one line in this registry."""

import sys
from pathlib import Path
from pkgutil import resolve_name

from seqmill.errors import UserError, did_you_mean
from seqmill.families.family import Family

REQUIRED = ("item", "settings", "encoder", "model", "search", "scorer")

FAMILIES = {
    "transformer": "seqmill.families.transformer.family:TransformerFamily",
    "deepspeech2": "seqmill.families.deepspeech2.family:DeepSpeech2Family",
    "tdnn-lstm": "seqmill.families.tdnn_lstm.family:TdnnLstmFamily",
    "tree-lstm": "seqmill.families.tree_lstm.family:TreeLstmFamily",
    "char-rnn": "seqmill.families.char_rnn.family:CharRnnFamily",
}


def find_family(name: str) -> Family:
    """One of the registry, or the user's own as `module:Class`."""
    if name in FAMILIES:
        return resolve_name(FAMILIES[name])()
    if ":" not in name:
        raise UserError(
            f"there is no family `{name}`. {did_you_mean(name, FAMILIES)} "
            "Name one of your own as `module:Class`."
        )
    allow_own_modules()
    try:
        cls = resolve_name(name)
    except Exception as error:  # The user's module may raise anything.
        raise UserError(
            f"cannot import `{name}`: {type(error).__name__}: {error}. Its module must be "
            f"installed, or lie in {Path.cwd()}."
        ) from None
    if not (isinstance(cls, type) and issubclass(cls, Family)):
        raise UserError(f"`{name}` is no subclass of `seqmill.extend.Family`")
    if missing := [key for key in REQUIRED if not hasattr(cls, key)]:
        raise UserError(f"`{name}` must set {', '.join(missing)}")
    family = cls()
    family.name = name
    return family


def allow_own_modules() -> None:
    """The working directory comes last, so that no file there stands in for a library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
