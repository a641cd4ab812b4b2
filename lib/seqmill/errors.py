"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A fault in the user's config, data or machine. It is shown without a traceback.

    The message names the place (file and line, id or setting), what was found and what to do.
    """


def did_you_mean(found: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest right one, or lists them all."""
    names = sorted(known)
    if nearest := get_close_matches(found, names, n=1, cutoff=0.5):
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
