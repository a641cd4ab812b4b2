"""Importing the user's own code, which a config names as `module:name`."""

import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from seqmill.errors import UserError


def import_own(reference: str) -> Any:
    allow_own_modules()
    try:
        return resolve_name(reference)
    except Exception as error:  # The user's module may raise anything.
        raise UserError(
            f"cannot import `{reference}`: {type(error).__name__}: {error}. Its module must be "
            f"installed, or lie in {Path.cwd()}."
        ) from None


def allow_own_modules() -> None:
    """The working directory comes last, so that no file there stands in for a library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
