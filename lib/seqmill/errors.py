"""The errors that users are meant to read."""

import errno
import re
from collections.abc import Iterable

NAMES_LISTED = 60


class UserError(ValueError):
    """A fault in the user's config, data or machine. It is shown without a traceback.

    The message names the place (file and line, id or setting), what was found and what to do.
    """


def did_you_mean(found: str, known: Iterable[str]) -> str:
    """A sentence that suggests the right name if one is near, and otherwise lists the choices."""
    names = sorted(known)
    if (nearest := near_name(found, names)) is not None:
        return f"Did you mean `{nearest}`?"
    if not names:
        return "There are none to choose from."
    more = f" and {len(names) - NAMES_LISTED:,} more" if len(names) > NAMES_LISTED else ""
    return f"Choose from: {', '.join(names[:NAMES_LISTED])}{more}."


def near_name(found: str, known: Iterable[str]) -> str | None:
    """The known name that `found` may be a slip for, whatever their case.

    That is a name within one typo, or one for every five letters (`epocs` for `epochs`). Failing
    that, it is a name with the same words and some more or fewer (`num_layers` for `layers`).
    """
    from rapidfuzz.distance import OSA  # It counts two swapped letters as one typo.

    wrong = found.casefold()
    typos = {name: OSA.distance(wrong, name.casefold()) for name in known}
    allowed = max(len(wrong) // 5, min(len(wrong) - 1, 1))
    near = [name for name, count in typos.items() if count <= allowed]
    if not near and (words := _words(wrong)):
        others = {name: _words(name.casefold()) for name in typos}
        near = [name for name, own in others.items() if own and (own <= words or words <= own)]
    return min(near, key=typos.__getitem__, default=None)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name))


class Interrupted(Exception):
    """A job was asked to stop. `advanced` says whether it saved progress since it started."""

    def __init__(self, advanced: bool = False) -> None:
        super().__init__("stopped by a signal")
        self.advanced = advanced


class ProcessLost(Interrupted):
    """A process of a multi-node training has died. Requeuing the job may help."""


class BatchTooLarge(Exception):
    """One of several processes has run out of memory, so all must start again from a checkpoint."""

    def __init__(self, padded_size: int) -> None:
        super().__init__(f"out of memory on a batch of size {padded_size:,}")
        self.padded_size = padded_size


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
