"""One variant of an experiment, with its settings checked."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from seqmill.engine.plan.config.corpora import Corpus
from seqmill.engine.plan.config.keys import ExperimentKeys, MixKeys, RescoreKeys
from seqmill.engine.plan.config.scopes import Scope
from seqmill.engine.store.job import hash_of
from seqmill.engine.trained.folder import ModelFolder
from seqmill.errors import UserError
from seqmill.families.family import Family, FamilySettings
from seqmill.models.settings.own import own_modules
from seqmill.own_code import metric_name
from seqmill.settings import flattened

LONGEST_FOLDER_NAME = 200
SEED, TRIAL, BEST = "train.seed", "trial", "best"
NO_RESCORING, NO_MIX = RescoreKeys(), MixKeys()


@dataclass(frozen=True)
class Member:
    """One model: an experiment's, perhaps after a given epoch, or a model folder."""

    source: "Variant | ModelFolder"
    epoch: int | None = None

    @property
    def name(self) -> str:
        if isinstance(self.source, ModelFolder):
            return str(self.source.path)
        return self.source.name + (f"@{self.epoch}" if self.epoch else "")

    @property
    def settings(self) -> FamilySettings:
        source = self.source
        return source.settings() if isinstance(source, ModelFolder) else source.settings


@dataclass(frozen=True)
class Variant:
    """An experiment, or one combination of the values that it sweeps."""

    experiment: str
    swept: dict[str, Any]
    keys: ExperimentKeys
    family: Family
    settings: FamilySettings
    corpus: Corpus
    scope: Scope
    """The corpora and steps that it reads."""
    written: dict[str, Any]
    """The variant's raw config, including all that it inherits."""
    origin: "Variant | ModelFolder | None"
    """The model that its training starts from."""
    members: tuple[Member, ...] = ()
    """The models that its `models` key expands to."""
    metrics: tuple[str, ...] = ()
    """`score.metrics`, which is no part of the family's settings."""
    stages: tuple["Variant", ...] = ()
    """The recogniser and the translator of its `cascade`."""
    rescoring: RescoreKeys = NO_RESCORING
    """`decode.rescore` and its weights, which are no part of the family's settings either."""
    mix: MixKeys = NO_MIX
    """`train.mix`, likewise."""
    sampled: dict[str, Any] = field(default_factory=dict)
    """The values of a trial."""

    @property
    def values(self) -> dict[str, Any]:
        """The settings in which it differs from the experiment's other variants."""
        return self.sampled or self.swept

    @property
    def trains(self) -> bool:
        return self.has_model and not self.members

    @property
    def has_model(self) -> bool:
        return not self.keys.outputs and not self.stages

    def check_has_model(self) -> None:
        if self.stages:
            stages = " and ".join(f"`{each.name}`" for each in self.stages)
            raise UserError(f"`{self.name}` is a cascade, whose models are those of {stages}")
        if not self.has_model:
            raise UserError(f"`{self.name}` has `outputs`, and no model")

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

    @cached_property
    def name(self) -> str:
        """The variant's name, which is also its folder in `results/experiments/`."""
        return _variant_name(self.experiment, self.swept)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Its name and, for the first of an experiment's `seeds`, that name without the seed."""
        if not self.keys.seeds or self.swept.get(SEED) != 1:
            return (self.name,)
        return self.name, self.name_without_seed

    @property
    def name_without_seed(self) -> str:
        others = {key: value for key, value in self.swept.items() if key != SEED}
        return _variant_name(self.experiment, others)

    @cached_property
    def parameters(self) -> dict[str, str]:
        return {key: shown(value) for key, value in self.typed_parameters.items()}

    @cached_property
    def typed_parameters(self) -> dict[str, Any]:
        """Every setting, by dotted key."""
        named = self.keys.corpus
        own = {"corpus": named if isinstance(named, str) else "+".join(named)}
        own |= flattened(self.keys.model_dump(include={"revision", "corpora", "steps"}))
        if self.members:
            own["models"] = ", ".join(member.name for member in self.members)
        if len(self.members) > 1:
            own["combine"] = self.keys.combine
        if self.stages:
            own["cascade"] = ", ".join(stage.name for stage in self.stages)
        known = None
        if not self.has_model:
            known = set(self.family.step_sections["score"])
        elif self.members and isinstance(self.members[0].source, ModelFolder):
            steps = ("package", "decode", "score")  # A folder does not say how it was trained.
            known = {section for step in steps for section in self.family.step_sections[step]}
        settings = flattened(self.settings.model_dump(mode="json", include=known))
        if self.rescoring.rescore:
            settings |= flattened(self.rescoring.model_dump(exclude_defaults=True), "decode.")
        if self.trains and not isinstance(named, str):
            settings |= flattened(self.mix.model_dump(exclude_none=True), "train.mix.")
        return own | settings


def _variant_name(experiment: str, swept: dict[str, Any]) -> str:
    if not swept:
        return experiment
    values = ",".join(f"{key}={shown(value)}" for key, value in swept.items())
    folder = re.sub(r"[/\x00-\x1f]", "_", values)
    if folder != values or len(folder.encode()) > LONGEST_FOLDER_NAME:
        start = folder.encode()[:LONGEST_FOLDER_NAME].decode(errors="ignore")
        folder = f"{start}~{hash_of(values)[:8]}"
    return f"{experiment}/{folder}"


def shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    return _as_json(value) if isinstance(value, list | tuple | dict) else _scalar_as_json(value)


_as_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
_scalar_as_json = lru_cache(typed=True, maxsize=4096)(_as_json)  # A sweep repeats most values.
