"""The steps. Each is one module here, which ends with `STEP = <its Step>`."""

from importlib import import_module
from pkgutil import iter_modules

from seqmill.engine.steps.step import Step

_modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]

STEPS: dict[str, Step] = {each.STEP.name: each.STEP for each in _modules if hasattr(each, "STEP")}
