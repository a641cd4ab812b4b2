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
from seqmill.networks.dropout_schedule import rule_of_each_site, schedule_warnings
from seqmill.networks.own_settings import own_modules, own_references
from seqmill.own_code import check_module_exists, metric_name
from seqmill.plan.corpora import Corpus
from seqmill.plan.members import Member, check_members
from seqmill.plan.origins import check_continuation
from seqmill.plan.settings import ExperimentKeys, MetricKeys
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
    members: tuple[Member, ...] = ()
    """What its `models` stand for."""
    metrics: tuple[str, ...] = ()
    """`score.metrics`, which is no part of the family's settings."""

    @property
    def trains(self) -> bool:
        return not self.members and not self.keys.outputs

    @property
    def is_ensemble(self) -> bool:
        return len(self.members) > 1 and self.keys.combine != "weights"

    @property
    def decodes_dev(self) -> bool:
        """Whether training ranks its epochs by a score of decoded output."""
        train = self.settings.train
        return bool(train.epochs) and train.select_by not in self.family.statistics

    @property
    def selection_metric(self) -> str | None:
        """The user's metric that `train.select_by` names, if it names one."""
        name = self.settings.train.select_by
        return next((each for each in self.metrics if metric_name(each) == name), None)

    @property
    def own_layer_modules(self) -> list[str]:
        """The modules of the layers and loss terms that the user has put into its models."""
        settings = [member.settings for member in self.members] or [self.settings]
        return [module for each in settings for module in own_modules(each)]

    def warnings(self) -> list[str]:
        if not self.trains:
            return []
        family, name = self.family, self.settings.train.select_by
        found = schedule_warnings(self.settings.train.dropout_schedule)
        is_declared = name in family.lower_is_better or name.endswith("loss")
        if family.is_lower_better(name) and not is_declared:
            found.append(
                f"the epoch with the lowest `{name}` is kept. Say which way it improves, in the "
                "family's `lower_is_better` or `higher_is_better`."
            )
        return found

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
        if self.members:
            own["models"] = ", ".join(member.name for member in self.members)
        if len(self.members) > 1:
            own["combine"] = self.keys.combine
        known = None
        if self.keys.outputs:
            known = set(self.family.sections["score"])
        elif self.members and isinstance(self.members[0].source, ModelFolder):
            steps = ("package", "decode", "score")  # A folder does not say how it was trained.
            known = {section for step in steps for section in self.family.sections[step]}
        settings = flattened(self.settings.model_dump(mode="json", include=known))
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
    origin: Variant | ModelFolder | None = None,
    members: tuple[Member, ...] = (),
) -> Variant:
    place = f"experiments.{name}"
    sections = {k: v for k, v in written.items() if k not in ExperimentKeys.model_fields}
    own = {k: v for k, v in written.items() if k not in sections and v is not None}
    try:
        family = find_family(str(own["family"])) if "family" in own else None
        if family and family.tasks:
            corpus_name = str(own.get("corpus", ""))
            if corpus_name not in corpora:
                raise UserError(
                    f"its task follows from the `corpus`, but there is no corpus `{corpus_name}`. "
                    + did_you_mean(corpus_name, corpora)
                )
            family = family.for_items(corpora[corpus_name].item)
    except UserError as error:
        raise UserError(f"{place}.family: {error}") from None
    metrics = _take_metrics(sections, family, place) if family else ()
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
    variant = Variant(
        name, swept, keys, family, settings, corpus, written, origin, members, metrics
    )
    try:
        _check_fit(variant)
    except UserError as error:
        raise UserError(f"{place}: {error}") from None
    return variant


def _take_metrics(sections: dict[str, Any], family: Family, place: str) -> tuple[str, ...]:
    """Move `score.metrics` out of the sections, so that every family has it."""
    score, field = sections.get("score"), family.settings.model_fields.get("score")
    if not isinstance(score, dict) or "metrics" not in score:
        return ()
    if field and "metrics" in getattr(field.annotation, "model_fields", ()):
        return ()  # A family of the user's own gives the key a meaning itself.
    sections["score"] = {key: value for key, value in score.items() if key != "metrics"}
    if not field and not sections["score"]:
        del sections["score"]
    listed = score["metrics"] or []
    listed = [listed] if isinstance(listed, str) else listed
    metrics = checked(MetricKeys, {"metrics": listed}, f"{place}.score").metrics
    taken = ["overlap", *family.statistics, *(family.score_names or ())]
    for name in map(metric_name, metrics):
        if name in taken:
            raise UserError(f"{place}.score.metrics: there is already a score called `{name}`")
        taken.append(name)
    return metrics


def _check_fit(variant: Variant) -> None:
    """Whether its corpus, family, settings and origin go together."""
    family, corpus = variant.family, variant.corpus
    if not issubclass(corpus.item, family.item):
        raise UserError(
            f"the family `{family.name}` learns from {family.item.__name__} items, but the "
            f"corpus `{corpus.name}` holds {corpus.item.__name__} items"
        )
    family.check(variant.settings)
    if not is_seqmills(type(family).__module__):
        _check_every_setting_is_hashed(family, variant.settings)
    for key, reference in own_references(variant.settings).items():
        check_module_exists(reference, key)
    for reference in variant.metrics:
        check_module_exists(reference, "score.metrics")
    if variant.keys.combine == "weights" and not variant.members:
        raise UserError("`combine` has no effect without `models`")
    if variant.members:
        check_members(variant.members, family, variant.keys.combine == "weights")
        if corpus.splits.keys() == {"train"}:
            raise UserError(f"the corpus `{corpus.name}` has no split to decode, only `train`")
    elif variant.keys.outputs:
        _check_outputs(variant)
    else:
        _check_training(variant)


def _check_outputs(variant: Variant) -> None:
    if not variant.family.scores_lines:
        raise UserError(
            f"`outputs`: the family `{variant.family.name}` is not scored by its lines of output"
        )
    for split in variant.keys.outputs or ():
        variant.corpus.check_has(split)
        if split == "train" or not variant.corpus.splits[split].has_references:
            raise UserError(
                f"`outputs`: only a dev or test split with references is scored, not `{split}`"
            )


def _check_selection(variant: Variant) -> None:
    family, train = variant.family, variant.settings.train
    known = [*family.statistics, *(family.score_names or ()), *map(metric_name, variant.metrics)]
    if train.select_by not in known and family.score_names is not None:
        raise UserError(
            f"`train.select_by`: there is no statistic or score `{train.select_by}`. "
            + did_you_mean(train.select_by, known)
        )
    if variant.decodes_dev:
        try:
            family.check(family.with_selection_decode(variant.settings))
        except UserError as error:
            raise UserError(f"`train.select_decode`: {error}") from None
    elif (
        train.select_decode
        or train.select_items != type(train).model_fields["select_items"].default
    ):
        raise UserError(
            f"`train.select_items` and `train.select_decode` have no effect with `select_by: "
            f"{train.select_by}`, which the model reports on all of dev"
        )


def _check_training(variant: Variant) -> None:
    family, origin, train = variant.family, variant.origin, variant.settings.train
    family.check_training(variant.settings)
    if train.epochs:
        variant.corpus.check_can_train()
        _check_selection(variant)
    elif train.continue_from:
        raise UserError("`train.continue_from` needs more `epochs` than 0")
    if train.shrinkage.saturation is not None and "saturation" not in family.statistics:
        raise UserError("`train.shrinkage.saturation`: the model reports no `saturation`")
    # The user's own layers may have other sites, which only training can know.
    if (
        sites := family.dropout_sites(variant.settings)
    ) is not None and not variant.own_layer_modules:
        rule_of_each_site(train.dropout_schedule, sites)
    if origin and origin.family.name != family.name:
        raise UserError(f"a `{family.name}` cannot start from a `{origin.family.name}`")
    if train.continue_from and isinstance(origin, Variant):
        if not origin.settings.train.epochs:
            raise UserError(f"`{origin.name}` has `epochs: 0`, so there is no training to continue")
        check_continuation(origin.settings.train, train, variant.decodes_dev)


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
