"""The `experiments` section: inheritance, sweeps and origins."""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from seqmill.errors import UserError, did_you_mean
from seqmill.families.model_folder import ModelFolder
from seqmill.plan.corpora import Corpus
from seqmill.plan.origins import heritable, named_origin
from seqmill.plan.settings import RULE_NAMES, ExperimentKeys
from seqmill.plan.variant import Variant, check_variant, shown
from seqmill.settings import checked, merged

MOST_VARIANTS = 10_000


class Experiments:
    """Checks each experiment when it is first asked for, after any that it starts from."""

    def __init__(self, written: dict[str, dict[str, Any]], corpora: dict[str, Corpus]) -> None:
        self._written, self._corpora = written, corpora
        self._checked: dict[str, list[Variant]] = {}
        self._under_way: list[str] = []

    def variants(self, name: str) -> list[Variant]:
        if name not in self._checked:
            self._under_way.append(name)
            self._checked[name] = [
                self._variant(name, written, swept)
                for written, swept in _sweep(name, self._written)
            ]
            self._under_way.pop()
        return self._checked[name]

    def _variant(self, name: str, written: dict[str, Any], swept: dict[str, Any]) -> Variant:
        origin = None
        if named := named_origin(written):
            origin = self._origin(f"experiments.{name}.train.{named[0]}", *named)
            if isinstance(origin, Variant):
                written = merged(heritable(origin.written), written)
            else:
                sections = origin.sections | origin.inheritance["sections"]
                written = merged({"family": origin.family.name, **sections}, written)
        return check_variant(name, written, swept, self._corpora, origin)

    def _origin(self, place: str, key: str, name: str) -> Variant | ModelFolder:
        experiment, _, swept = name.partition("/")
        if experiment in self._written and (not swept or "=" in swept):
            if experiment in self._under_way:
                circle = " -> ".join([*self._under_way, experiment])
                raise UserError(f"{place}: {circle} goes in a circle")
            variants = {variant.name: variant for variant in self.variants(experiment)}
            if name not in variants:
                raise UserError(f"{place}: name one variant. {did_you_mean(name, variants)}")
            return variants[name]
        if not (folder := Path(name).expanduser()).is_dir():
            known = self._written.keys() - set(self._under_way)
            raise UserError(
                f"{place}: `{name}` is no experiment and no folder. {did_you_mean(name, known)}"
            )
        if key == "continue_from":
            raise UserError(f"{place}: a model folder has no optimizer state. Use `init_from`.")
        try:
            return ModelFolder.open(folder)
        except UserError as error:
            raise UserError(f"{place}: {error}") from None


def _sweep(
    name: str, experiments: dict[str, dict[str, Any]]
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """For each combination: the experiment as if it were written with those values, and they."""
    place = f"experiments.{name}"
    if name in RULE_NAMES:
        raise UserError(
            f"{place}: `{name}` is the name of a rule. Call the experiment anything but "
            f"{', '.join(RULE_NAMES)}."
        )
    written = _inherited(name, experiments, [])
    # A swept `family` or `corpus` need not stand outside the sweep too.
    sweep_alone = {"family": "", "corpus": "", "sweep": written.get("sweep") or {}}
    sweep = checked(ExperimentKeys, sweep_alone, place).sweep
    if (count := math.prod(map(len, sweep.values()))) > MOST_VARIANTS:
        raise UserError(
            f"{place}.sweep: it has {count:,} combinations, and the limit is {MOST_VARIANTS:,}"
        )
    for key, values in sweep.items():
        if key.partition(".")[0] in ("extends", "sweep"):
            raise UserError(f"{place}.sweep: `{key}` cannot be swept")
        if len(set(map(shown, values))) < len(values):
            raise UserError(f"{place}.sweep: `{key}` has the same value twice")

    for combination in product(*sweep.values()):
        swept = dict(zip(sweep, combination, strict=True))
        yield _with_values(written, swept), swept


def _inherited(name: str, experiments: dict[str, dict[str, Any]], heirs: list[str]) -> dict:
    written = experiments[name]
    if written.get("extends") is None:
        return written
    parent, place = str(written["extends"]), f"experiments.{name}.extends"
    if parent not in experiments:
        known = experiments.keys() - {name}
        raise UserError(
            f"{place}: there is no experiment `{parent}`. {did_you_mean(parent, known)}"
        )
    if parent in (*heirs, name):
        raise UserError(f"{place}: {' -> '.join([*heirs, name, parent])} goes in a circle")
    return merged({**_inherited(parent, experiments, [*heirs, name]), "sweep": {}}, written)


def _with_values(written: dict[str, Any], swept: dict[str, Any]) -> dict[str, Any]:
    for dotted, value in swept.items():
        for key in reversed(dotted.split(".")):
            value = {key: value}
        written = merged(written, value)
    return written
