"""Lets seqmill's models and trainer run on a machine that has torch and little else.

seqmill's modules also import libraries for reading audio, checking configs and so on. Where one is
missing, they get a stand-in, and whatever really uses the library is skipped with its name.
"""

import builtins
import os
import sys
import traceback
from functools import cache
from importlib.util import find_spec
from unittest import SkipTest

from tests.gpu import unchecked_settings

NEEDED = {"torch", "numpy", "safetensors", "sentencepiece", "psutil", "yaml", "pytest"}
NEVER_REPLACED = {*NEEDED, "triton", "transformers", "tokenizers", *sys.stdlib_module_names}
KEPT_WHEN_BARE = {"xxhash"}
"""Checkpoints need it, so without it no resume would be tested."""
OWN_PACKAGES = {"seqmill", "tests", "benchmarks"}


class StandIn(type):
    """Anything of a missing library. A module may use it while it is imported, but no later."""

    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return stand_in_for(cls.library)

    def __getitem__(cls, _):
        return cls

    def __call__(cls, *arguments, **options):
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        if not any(map(_is_importing_seqmill, callers)):
            raise SkipTest(f"needs the library {cls.library}")
        return cls


def _is_importing_seqmill(frame):
    return frame.f_code.co_name == "<module>" and frame.f_globals["__name__"].startswith("seqmill")


def stand_in_for(library):
    members = {"library": library, "__init_subclass__": lambda cls, **options: None}
    return StandIn(library, (Exception,), members)  # An exception, so that `except` may name it.


@cache
def is_replaced(library):
    if library in NEVER_REPLACED or library in OWN_PACKAGES:
        return False
    is_hidden = bool(os.environ.get("SEQMILL_BARE")) and library not in KEPT_WHEN_BARE
    return is_hidden or find_spec(library) is None


def install():
    """From now on in this process. With SEQMILL_BARE=1, installed libraries count as missing too.

    Only seqmill's own imports are affected, so torch and transformers see the machine as it is.
    """
    if missing := sorted(name for name in NEEDED if find_spec(name) is None):
        packages = " ".join(missing).replace("yaml", "PyYAML")
        sys.exit(f"Libraries are missing. Run: {sys.executable} -m pip install {packages}")
    real_import = builtins.__import__

    def import_or_replace(name, globals=None, locals=None, fromlist=(), level=0):
        importer, library = (globals or {}).get("__name__") or "", name.partition(".")[0]
        if not level and importer.partition(".")[0] in OWN_PACKAGES and is_replaced(library):
            return unchecked_settings if library == "pydantic" else stand_in_for(library)
        return real_import(name, globals, locals, fromlist, level)

    builtins.__import__ = import_or_replace
