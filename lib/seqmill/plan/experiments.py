"""The `experiments` section: inheritance, sweeps, and the checked settings of each variant."""

import json
import re
from dataclasses import dataclass
from itertools import product
from typing import Any

from seqmill.errors import UserError, did_you_mean
from seqmill.families import find_family
from seqmill.families.family import Family, FamilySettings
from seqmill.plan.corpora import Corpus
from seqmill.plan.settings import ExperimentKeys
from seqmill.settings import checked, merged
from seqmill.steps import STEPS
from seqmill.store.job import hash_of
from seqmill.training.dropout_schedule import rule_of_each_site

RESERVED_NAMES = ("all", *STEPS, "track", "join")
LONGEST_FOLDER_NAME = 200


@dataclass(frozen=True)
class Variant:
    """An experiment, or one combination of the values that it sweeps."""

    experiment: str
    swept: dict[str, Any]
    keys: ExperimentKeys
    family: Family
    settings: FamilySettings
    corpus: Corpus

    @property
    def name(self) -> str:
        """Also its folder below `experiments/`."""
        if not self.swept:
            return self.experiment
        values = ",".join(f"{key}={shown(value)}" for key, value in self.swept.items())
        folder = re.sub(r"[/\x00-\x1f]", "_", values)
        if folder != values or len(folder.encode()) > LONGEST_FOLDER_NAME:
            start = folder.encode()[:LONGEST_FOLDER_NAME].decode(errors="ignore")
            folder = f"{start}~{hash_of(values)[:8]}"
        return f"{self.experiment}/{folder}"


def shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def check_experiment(
    name: str, experiments: dict[str, dict[str, Any]], corpora: dict[str, Corpus]
) -> list[Variant]:
    place = f"experiments.{name}"
    if name in RESERVED_NAMES:
        raise UserError(
            f"{place}: `{name}` is the name of a rule. Call the experiment anything but "
            f"{', '.join(RESERVED_NAMES)}."
        )
    written = _inherited(name, experiments, [])
    # A swept `family` or `corpus` need not stand outside the sweep too.
    sweep_alone = {"family": "", "corpus": "", "sweep": written.get("sweep") or {}}
    sweep = checked(ExperimentKeys, sweep_alone, place).sweep
    for key, values in sweep.items():
        if key.partition(".")[0] in ("extends", "sweep"):
            raise UserError(f"{place}.sweep: `{key}` cannot be swept")
        if len(set(map(shown, values))) < len(values):
            raise UserError(f"{place}.sweep: `{key}` has the same value twice")

    variants = []
    for combination in product(*sweep.values()):
        swept = dict(zip(sweep, combination, strict=True))
        variants.append(_check_variant(name, _with_values(written, swept), swept, corpora))
    return variants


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


def _check_variant(
    name: str, written: dict[str, Any], swept: dict[str, Any], corpora: dict[str, Corpus]
) -> Variant:
    place = f"experiments.{name}"
    sections = {k: v for k, v in written.items() if k not in ExperimentKeys.model_fields}
    own = {k: v for k, v in written.items() if k not in sections and v is not None}
    try:
        family = find_family(str(own["family"])) if "family" in own else None
    except UserError as error:
        raise UserError(f"{place}.family: {error}") from None
    for key in sections:
        known = [*ExperimentKeys.model_fields, *(family.settings.model_fields if family else ())]
        if key not in known and (family or did_you_mean(str(key), known).endswith("`family`?")):
            raise UserError(f"{place}.{key}: unknown key. {did_you_mean(str(key), known)}")
    keys = checked(ExperimentKeys, own, place)
    assert family is not None
    for key, value in sections.items():
        if value is None and keys.extends and family.settings.model_fields[key].default is not None:
            raise UserError(
                f"{place}.{key}: an empty section would discard what `{keys.extends}` sets there. "
                "Remove the line to inherit it."
            )
    settings = checked(family.settings, sections, place)

    if keys.corpus not in corpora:
        raise UserError(
            f"{place}.corpus: there is no corpus `{keys.corpus}`. "
            + did_you_mean(keys.corpus, corpora)
        )
    corpus = corpora[keys.corpus]
    try:
        if not issubclass(corpus.item, family.item):
            raise UserError(
                f"the family `{family.name}` learns from {family.item.__name__} items, but the "
                f"corpus `{corpus.name}` holds {corpus.item.__name__} items"
            )
        family.check(settings)
        if (select_by := settings.train.select_by) not in family.statistics:
            raise UserError(
                f"`train.select_by`: the model has no statistic `{select_by}`. "
                + did_you_mean(select_by, family.statistics)
            )
        if (
            settings.train.shrinkage.saturation is not None
            and "saturation" not in family.statistics
        ):
            raise UserError("`train.shrinkage.saturation`: the model reports no `saturation`")
        if (sites := family.dropout_sites(settings)) is not None:
            rule_of_each_site(settings.train.dropout_schedule, sites)
    except UserError as error:
        raise UserError(f"{place}: {error}") from None
    return Variant(name, swept, keys, family, settings, corpus)
