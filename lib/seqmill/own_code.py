"""Imports that may fail: the user's own code, named as `module:name`, and optional libraries."""

import re
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import AfterValidator

from seqmill.errors import UserError


def _check_form(reference: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", reference):
        raise ValueError(f"found `{reference}`, but code of your own is named as `module:name`")
    return reference


Reference = Annotated[str, AfterValidator(_check_form)]
"""A function or class of the user's own, as `module:name`."""


def metric_name(reference: str) -> str:
    """The name of the metric `module:name` in scores, tables and `train.select_by`."""
    return reference.partition(":")[2]


def check_module_exists(reference: str, key: str) -> None:
    """Check that the user's module can be found. It is not imported, since it may import torch."""
    allow_own_modules()
    top = reference.partition(":")[0].partition(".")[0]
    if find_spec(top) is None:
        raise UserError(
            f"`{key}`: there is no module `{top}`. It must be installed, or be in {Path.cwd()}."
        )


def import_own(reference: str) -> Any:
    allow_own_modules()
    try:
        return resolve_name(reference)
    except Exception as error:  # The user's module may raise anything.
        raise UserError(
            f"cannot import `{reference}`: {type(error).__name__}: {error}. Its module must be "
            f"installed, or be in {Path.cwd()}."
        ) from None


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a library of one of seqmill's optional extras, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f'{purpose} needs the library {error.name}. Run `pip install "seqmill[{extra}]"`, or '
            f'in a checkout of seqmill `pip install --editable ".[{extra}]"`.'
        ) from None


def allow_own_modules() -> None:
    """Add the working directory to the end of `sys.path`, where it cannot shadow a library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def is_seqmills(module: str) -> bool:
    return module.partition(".")[0] == "seqmill"


def module_of(reference: str) -> str:
    return reference.partition(":")[0]
