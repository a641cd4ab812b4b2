"""The errors that users are meant to read."""

import errno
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


class Interrupted(Exception):
    """A job was asked to stop. `advanced` says whether it saved progress since it started."""

    def __init__(self, advanced: bool = False) -> None:
        super().__init__("stopped by a signal")
        self.advanced = advanced


class ProcessLost(Interrupted):
    """A process of a multi-node training has died. Requeuing the job may help."""


def check_format(found: object, supported: int, what: object) -> None:
    """Refuse stored data that this release cannot read."""
    if not isinstance(found, int):
        raise UserError(
            f"{what} has no format number: it is damaged, or was not written by seqmill."
        )
    if found > supported:
        raise UserError(
            f"{what} has format {found}, and this seqmill reads formats up to {supported}. "
            "Upgrade seqmill to open it."
        )


def explain(error: BaseException) -> str:
    """The error in one message, with what to do about a full disk or a lack of permission."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"no space left to write {error.filename or 'the result'}: {error.strerror}. Finished "
            "results and the last checkpoint are intact. Free some space and run the command again."
        )
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return (
            f"cannot use {error.filename}: {error.strerror}. If it is in a shared store, its owner "
            "can give your group access by running `chmod -R g+rwX` on the results folder."
        )
    return f"{type(error).__name__}: {error}"
