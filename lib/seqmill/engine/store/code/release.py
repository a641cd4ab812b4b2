"""Which release of seqmill this is."""

import tomllib
from contextlib import suppress
from functools import cache
from importlib.metadata import version

from seqmill.engine.store.code.fingerprints import PACKAGE


@cache
def this_release() -> str:
    # After a `git pull`, the installed metadata still names the old release. Going by that would
    # take the upgrade for an edit, and train everything again.
    with suppress(OSError, KeyError, ValueError):
        project = tomllib.loads((PACKAGE.parents[1] / "pyproject.toml").read_text("utf-8"))
        if project["project"]["name"] == "seqmill":
            return project["project"]["version"]
    return version("seqmill")
