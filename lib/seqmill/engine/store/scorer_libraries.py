"""The versions of the libraries that a user's scoring code imports."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import packages_distributions, version

from seqmill.engine.store.code.fingerprints import imports_of, source_files

NOT_SCORERS = {"seqmill", "numpy", "torch", *sys.stdlib_module_names}
"""Nearly every module imports these, and they define no metric."""

_distributions = cache(packages_distributions)


def libraries_behind(modules: Iterable[str]) -> dict[str, str]:
    """By the name of each installed distribution that these modules are in, or import from."""
    own = source_files(modules)
    imported = [name for path in own.values() for name in imports_of(path)]
    in_project = {name for name, path in own.items() if "site-packages" not in path.parts}
    packages = {name.partition(".")[0] for name in (*own, *imported)} - NOT_SCORERS - in_project
    names = (name for package in sorted(packages) for name in _distributions().get(package, ()))
    return {name: version(name) for name in names}
