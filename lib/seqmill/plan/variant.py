"""One variant of an experiment, with its settings checked."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seqmill.errors import UserError, did_you_mean
from seqmill.families import find_family
from seqmill.families.family import Family, FamilySettings
from seqmill.families.model_folder import ModelFolder
from seqmill.networks.dropout_schedule import rule_of_each_site
from seqmill.plan.corpora import Corpus
from seqmill.plan.origins import check_continuation
from seqmill.plan.settings import ExperimentKeys
from seqmill.settings import Settings, checked, flattened
from seqmill.store.code import is_seqmills
from seqmill.store.job import hash_of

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
    written: dict[str, Any]
    """The config's words for it, with all that it inherits."""
    origin: "Variant | ModelFolder | None"
    """The model that its training starts from."""

    @cached_property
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

    @cached_property
    def parameters(self) -> dict[str, str]:
        """Every setting as text, by dotted key."""
        own = {"corpus": self.corpus.name, "revision": self.keys.revision}
        settings = flattened(self.settings.model_dump(mode="json"))
        return {key: shown(value) for key, value in (own | settings).items()}


def shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def check_variant(
    name: str,
    written: dict[str, Any],
    swept: dict[str, Any],
    corpora: dict[str, Corpus],
    origin: Variant | ModelFolder | None,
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
    variant = Variant(name, swept, keys, family, settings, corpora[keys.corpus], written, origin)
    try:
        _check_fit(variant)
    except UserError as error:
        raise UserError(f"{place}: {error}") from None
    return variant


def _check_fit(variant: Variant) -> None:
    """Whether its corpus, family, settings and origin go together."""
    family, corpus, origin = variant.family, variant.corpus, variant.origin
    train = variant.settings.train
    if not issubclass(corpus.item, family.item):
        raise UserError(
            f"the family `{family.name}` learns from {family.item.__name__} items, but the "
            f"corpus `{corpus.name}` holds {corpus.item.__name__} items"
        )
    family.check(variant.settings)
    if not is_seqmills(type(family).__module__):
        _check_every_setting_is_hashed(family, variant.settings)
    if train.select_by not in family.statistics:
        raise UserError(
            f"`train.select_by`: the model has no statistic `{train.select_by}`. "
            + did_you_mean(train.select_by, family.statistics)
        )
    if train.shrinkage.saturation is not None and "saturation" not in family.statistics:
        raise UserError("`train.shrinkage.saturation`: the model reports no `saturation`")
    if (sites := family.dropout_sites(variant.settings)) is not None:
        rule_of_each_site(train.dropout_schedule, sites)
    if origin and origin.family.name != family.name:
        raise UserError(f"a `{family.name}` cannot start from a `{origin.family.name}`")
    if train.continue_from and isinstance(origin, Variant):
        check_continuation(origin.settings.train, train)


def _check_every_setting_is_hashed(family: Family, settings: FamilySettings) -> None:
    """A job sees a section that it does not hash at its defaults, so to set it would do nothing."""
    hashed = {section for sections in family.sections.values() for section in sections}
    for name, field in type(settings).model_fields.items():
        value, default = getattr(settings, name), field.get_default(call_default_factory=True)
        if name in hashed or value == default or field.is_required():
            continue
        reverted = {name: default}
        if isinstance(value, Settings) and type(default) is type(value):
            reverted = {
                f"{name}.{key}": value.model_copy(update={key: usual})
                for key, usual in default
                if getattr(value, key) != usual and key not in value.unhashed
            }
        for key, section in reverted.items():
            without = settings.model_copy(update={name: section})
            if family.preparations(without) == family.preparations(settings):
                raise UserError(
                    f"`{key}` would have no effect, because no step of `{family.name}` is given "
                    f"the section `{name}`. Add it to the family's `sections`, under each step "
                    "that reads it."
                )
