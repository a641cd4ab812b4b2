"""The combinations of values that an experiment sweeps, and what an heir takes over of a sweep."""

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from seqmill.engine.plan.config.keys import ExperimentKeys
from seqmill.engine.plan.config.untrained import trains_nothing
from seqmill.engine.plan.config.variant import SEED, shown
from seqmill.errors import UserError
from seqmill.settings import checked, flattened, merged

MOST_VARIANTS = 10_000
FIXED_KEYS = ("extends", "sweep", "inherit_sweep", "seeds", "trials")


def combinations(place: str, written: dict[str, Any], own: dict[str, Any]) -> Iterator[dict]:
    """`written` is the experiment with all that it inherits, and `own` is without that."""
    # `family` and `corpus` are required, but the sweep may be what sets them. So check it alone.
    alone = {"sweep": written.get("sweep") or {}, "seeds": written.get("seeds")}
    keys = checked(ExperimentKeys, {"family": "", "corpus": "", **alone}, place)
    sweep = keys.sweep
    if keys.seeds:
        if trains_nothing(written):
            raise UserError(f"{place}: `seeds` has no effect, as nothing is trained")
        if sets_seed(own):
            raise UserError(f"{place}: set only one of `seeds` and `{SEED}`")
        sweep = sweep | {SEED: list(range(1, keys.seeds + 1))}
    if (count := math.prod(map(len, sweep.values()))) > MOST_VARIANTS:
        raise UserError(
            f"{place}.sweep: it has {count:,} combinations, and the limit is {MOST_VARIANTS:,}"
        )
    for key, values in sweep.items():
        if key.partition(".")[0] in FIXED_KEYS:
            raise UserError(f"{place}.sweep: `{key}` cannot be swept")
        if len(set(map(shown, values))) < len(values):
            raise UserError(f"{place}.sweep: `{key}` has the same value twice")
    return (dict(zip(sweep, each, strict=True)) for each in product(*sweep.values()))


def with_values(
    written: dict[str, Any], values: dict[str, Any], names: Iterable[str]
) -> dict[str, Any]:
    """Set these dotted keys. `names` are those of corpora and steps, which may hold a dot."""
    for dotted, value in values.items():
        top, _, rest = dotted.partition(".")
        path = dotted.split(".")
        if top in ("corpora", "steps"):
            fitting = (name for name in names if rest.startswith(f"{name}."))
            if name := max(fitting, key=len, default=None):
                path = [top, name, *rest.removeprefix(f"{name}.").split(".")]
        for key in reversed(path):
            value = {key: value}
        written = merged(written, value)
    return written


def sets_seed(written: dict[str, Any]) -> bool:
    sweep = written.get("sweep")
    return SEED in flattened(written) or (isinstance(sweep, dict) and SEED in sweep)


def sweep_to_inherit(parent: dict[str, Any], heir: dict[str, Any]) -> dict[str, Any]:
    """The parent's sweep, without the keys that the heir sets or sweeps itself."""
    sweep, own_sweep = parent.get("sweep"), heir.get("sweep")
    if not isinstance(sweep, dict):
        return {}
    own = [*flattened(heir), *(own_sweep if isinstance(own_sweep, dict) else ())]
    own += [SEED] * bool(heir.get("seeds"))
    return {
        key: values
        for key, values in sweep.items()
        if not any(f"{key}.".startswith(f"{each}.") for each in own)
    }
