"""The `experiments` section: inheritance, sweeps, trials, and the models that experiments name."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from seqmill.engine.plan.config.cascades import paired_seeds, seeds_of_stage
from seqmill.engine.plan.config.fit import check_variant
from seqmill.engine.plan.config.keys import RULE_NAMES, ExperimentKeys, TrialKeys, errors_at
from seqmill.engine.plan.config.members import members_within
from seqmill.engine.plan.config.mixtures import check_has_mixture, corpus_called, without_other_rule
from seqmill.engine.plan.config.origins import heritable, named_origin
from seqmill.engine.plan.config.scopes import Scopes
from seqmill.engine.plan.config.spaces import FOR_ONE_DEV_SET, checked_space
from seqmill.engine.plan.config.sweeps import combinations, sets_seed, sweep_to_inherit, with_values
from seqmill.engine.plan.config.tasks import for_task, without_text_of_transcripts
from seqmill.engine.plan.config.untrained import (
    KINDS,
    family_that_scores,
    from_first_model,
    kinds_of,
    trains_nothing,
    without_training,
)
from seqmill.engine.plan.config.variant import BEST, SEED, TRIAL, Member, Variant
from seqmill.engine.store.model_code import check_code_of_model
from seqmill.engine.trained.folder import ModelFolder
from seqmill.errors import UserError, did_you_mean
from seqmill.families import find_family
from seqmill.settings import checked, expand_home, merged
from seqmill.training.trials import Space

EPOCH = re.compile(r"@([0-9]{1,9})$")


class Study(NamedTuple):
    keys: TrialKeys
    space: Space
    corner: Variant
    """Stands for any of the trials, while a config is checked."""
    variant_of: Callable[[int, dict[str, Any]], Variant]
    """The trial with this number and these values."""


class Decisions(Protocol):
    """What only finished jobs can tell."""

    def finished_trials(self, name: str) -> list[Variant]: ...

    def best(self, name: str) -> Variant: ...


class Experiments:
    """Checks each experiment on first use, after the experiments that it depends on.

    Without `Decisions`, any variant stands in for a trial or for the best one. So the experiments
    that build on those are checked before anything runs.
    """

    def __init__(self, written: dict[str, dict[str, Any]], scopes: Scopes) -> None:
        self._written, self._scopes = written, scopes
        self._names = [*scopes.as_written.corpora, *scopes.as_written.steps]
        self._checked: dict[str, list[Variant]] = {}
        self._under_way: list[str] = []
        self._decisions: Decisions | None = None
        self.searches_behind: dict[str, set[str]] = defaultdict(set)
        """For each experiment, the studies and sweeps whose results decide its variants."""

    def decided_by(self, decisions: Decisions) -> Self:
        """A copy that takes the real trials and winners."""
        other, behind = copy(self), self.searches_behind
        other._checked = {name: each for name, each in self._checked.items() if not behind[name]}
        other._decisions = decisions
        return other

    def is_study(self, name: str) -> bool:
        return self._written[name].get("trials") is not None

    def variants(self, name: str) -> list[Variant]:
        if name not in self._checked:
            with self._checking(name):
                self._checked[name] = (
                    self._trials(name) if self.is_study(name) else self._swept(name)
                )
        self._note_searches(*self.searches_behind[name])
        return self._checked[name]

    @contextmanager
    def _checking(self, name: str) -> Iterator[None]:
        if name in RULE_NAMES:
            raise UserError(
                f"experiments.{name}: `{name}` is the name of a rule. Call the experiment anything "
                f"but {', '.join(RULE_NAMES)}."
            )
        self._under_way.append(name)
        try:
            yield
        finally:
            self._under_way.pop()

    def _note_searches(self, *searches: str) -> None:
        for name in self._under_way:
            self.searches_behind[name].update(searches)

    def _swept(self, name: str) -> list[Variant]:
        written = self._inherited(name)
        variants = [
            variant
            for swept in combinations(f"experiments.{name}", written, self._written[name])
            for variant in self._variants_of(name, with_values(written, swept, self._names), swept)
        ]
        check_has_mixture(f"experiments.{name}", self._written[name], variants)
        return variants

    def _trials(self, name: str) -> list[Variant]:
        self._note_searches(name)
        return (
            self._decisions.finished_trials(name) if self._decisions else [self.study(name).corner]
        )

    def study(self, name: str) -> Study:
        """Each trial has one seed. The study's `seeds` are there for its heirs."""
        place, written = f"experiments.{name}", self._inherited(name)
        keys = checked(TrialKeys, written["trials"], f"{place}.trials")
        if written.get("sweep"):
            raise UserError(f"{place}: set only one of `sweep` and `trials`")

        def variant_of(number: int, values: dict[str, Any]) -> Variant:
            own = with_values(written | {"seeds": None}, values, self._names)
            variant = self._variants_of(name, own, {TRIAL: number})[0]
            if not (variant.trains and variant.settings.train.epochs):
                raise UserError(f"{place}: `trials` are trainings. For the rest, use a `sweep`.")
            return replace(variant, sampled=values)

        space, corner = checked_space(place, keys, lambda values: variant_of(1, values))
        check_has_mixture(place, self._written[name], [corner] * ("corpus" not in space))
        return Study(keys, space, corner, variant_of)

    def best(self, place: str, name: str) -> Variant:
        if fault := self.why_no_best(name):
            raise UserError(f"{place}: `{name}` has no best variant, as {fault}")
        self._note_searches(name)
        first, *_ = self.variants(name) or [self.study(name).corner]
        return self._decisions.best(name) if self._decisions else first

    def why_no_best(self, name: str) -> str | None:
        if self.is_study(name):
            return None
        first = self.variants(name)[0]
        swept = {key.partition(".")[0] for key in first.swept if key != SEED}
        if not swept:
            return "it has no `sweep` or `trials`"
        if unequal := swept & {"corpus", "score", "text", "task"}:
            return (
                f"its sweep of `{min(unequal)}` changes what is scored. Name one of its variants."
            )
        if any(each.corpus.dev_sets != first.corpus.dev_sets for each in self.variants(name)):
            return f"its variants are scored on different `dev` sets. {FOR_ONE_DEV_SET}"
        dev = [each.has_references for each in first.corpus.dev_sets]
        has_dev = dev and all(dev) and "dev" in (first.keys.outputs or ["dev"])
        return None if has_dev else "it has no scores on `dev` to choose by"

    def variant_called(self, place: str, name: str) -> Variant:
        """With `seeds`, a name without the seed means the first."""
        experiment, _, which = name.partition("/")
        if experiment in self._under_way:
            circle = " -> ".join([*self._under_way, experiment])
            raise UserError(f"{place}: {circle} goes in a circle")
        if which == BEST:
            return self.best(place, experiment)
        variants = self.variants(experiment)
        if self.is_study(experiment) and not self._decisions:
            count = self.study(experiment).keys.count
            if which not in (f"{TRIAL}={number}" for number in range(1, count + 1)):
                raise UserError(f"{place}: name `{experiment}/best`, or one of its {count} trials")
            return variants[0]
        if found := next((each for each in variants if name in each.names), None):
            return found
        known = [each.name for each in variants]
        raise UserError(f"{place}: name one variant. {did_you_mean(name, known)}")

    def resolved(self, name: str) -> dict[str, Any]:
        """The experiment as it would be written without `extends`."""
        written, first = self._inherited(name), self.variants(name)[0]
        if not first.trains:
            kind = {key: first.written.get(key) for key in KINDS}
            kept = without_training(written | kind, first.family)
            written = {key: value for key, value in written.items() if key in kept}
        dropped = ("extends", "inherit_sweep", *["sweep"] * (not written.get("sweep")))
        return {key: value for key, value in written.items() if key not in dropped}

    def experiment_in(self, model: str) -> str | None:
        """The experiment that an entry of `models` refers to, or None if it names a folder."""
        experiment, _, swept = model.partition("/")
        experiment = experiment if swept else EPOCH.sub("", experiment)
        is_variant = not swept or "=" in swept or EPOCH.sub("", swept) == BEST
        return experiment if experiment in self._written and is_variant else None

    def warnings(self) -> Iterator[str]:
        for name, written in self._written.items():
            parent = str(written.get("extends"))
            if parent not in self._written or written.get("inherit_sweep") is not None:
                continue
            if self.is_study(parent) and not self.is_study(name):
                yield (
                    f"experiments.{name}: it extends `{parent}` without the values of any trial. "
                    f"For the winner's, write `extends: {parent}/best`. `inherit_sweep: false` "
                    "silences this warning."
                )
            lost = sweep_to_inherit(self._inherited(parent), written)
            if lost and self.variants(name)[0].trains:
                yield (
                    f"experiments.{name}: `{parent}` sweeps {', '.join(lost)}, and `extends` does "
                    "not inherit that. Add `inherit_sweep: true` to inherit the sweep, or "
                    "`inherit_sweep: false` to silence this warning."
                )

    def _inherited(self, name: str, heirs: tuple[str, ...] = ()) -> dict[str, Any]:
        """The experiment merged with all that it `extends`. `heirs` is the chain so far, to find
        cycles."""
        written = self._written[name]
        if written.get("extends") is None:
            if written.get("inherit_sweep"):
                raise UserError(
                    f"experiments.{name}: `inherit_sweep` has no effect without `extends`"
                )
            return written
        named, place = str(written["extends"]), f"experiments.{name}.extends"
        if (parent := named.partition("/")[0]) not in self._written:
            known = self._written.keys() - {name}
            raise UserError(
                f"{place}: there is no experiment `{parent}`. {did_you_mean(parent, known)}"
            )
        if parent in (*heirs, name):
            raise UserError(f"{place}: {' -> '.join([*heirs, name, parent])} goes in a circle")
        above = self._inherited(parent, (*heirs, name))
        if named != parent:
            values = self.variant_called(place, named).values
            values = {key: value for key, value in values.items() if key != SEED or SEED in named}
            seeds = {"seeds": None} if SEED in values else {}
            above = with_values(above | {"sweep": {}} | seeds, values, self._names)
        return _heir_of(above, written)

    def _variants_of(
        self, name: str, written: dict[str, Any], swept: dict[str, Any]
    ) -> list[Variant]:
        """For one combination of swept values. A cascade has one for each seed of its stages."""
        if not (kinds := kinds_of(written)):
            return [self._trained_variant(name, written, swept)]
        place, named = f"experiments.{name}", {key: written[key] for key in kinds}
        keys = checked(ExperimentKeys, {"family": "", "corpus": "", **named}, place)
        if len(kinds) > 1:
            raise UserError(f"{place}: set only one of `{kinds[0]}` and `{kinds[1]}`")
        if not keys.cascade:
            return [self._untrained_variant(name, written, swept, keys.models or ())]
        with errors_at(f"{place}.cascade"):
            pairs = paired_seeds(*(self._stage(f"{place}.cascade", each) for each in keys.cascade))
        written = {"corpus": pairs[0][0].keys.corpus, "task": "translation"} | written
        if len(pairs) == 1:
            return [self._untrained_variant(name, written, swept, stages=pairs[0])]
        written["seeds"] = len(pairs)
        return [
            self._untrained_variant(name, written, swept | {SEED: seed}, stages=stages)
            for seed, stages in enumerate(pairs, 1)
        ]

    def _stage(self, place: str, name: str) -> list[Variant]:
        if not (experiment := self.experiment_in(name)) or self._sources(place, name)[1]:
            raise UserError(
                f"there is no experiment `{name}`. For a model folder or an epoch, name an "
                f"experiment that has it in `models`. {did_you_mean(name, self._written)}"
            )
        if name == f"{experiment}/{BEST}" or self.is_study(experiment):
            name = self.variant_called(place, name).name_without_seed
        return seeds_of_stage(name, self.variants(experiment))

    def _trained_variant(
        self, name: str, written: dict[str, Any], swept: dict[str, Any]
    ) -> Variant:
        origin = None
        if named := named_origin(written):
            origin = self._origin(f"experiments.{name}.train.{named[0]}", *named)
            if isinstance(origin, Variant):
                written = merged(heritable(origin.written), written)
            else:
                sections = origin.sections | origin.inheritance["sections"]
                written = merged({"family": origin.family.name, **sections}, written)
        scope = self._scopes.of(written, f"experiments.{name}")
        return check_variant(name, written, swept, scope, origin)

    def _untrained_variant(
        self,
        name: str,
        written: dict[str, Any],
        swept: dict[str, Any],
        models: tuple[str, ...] = (),
        stages: tuple[Variant, ...] = (),
    ) -> Variant:
        place = f"experiments.{name}"
        members: list[Member] = []
        below: dict[str, Any] = {}
        for model in models:
            sources, epoch = self._sources(f"{place}.models", model)
            below = below or from_first_model(sources[0])
            with errors_at(f"{place}.models"):
                if isinstance(sources[0], ModelFolder):
                    check_code_of_model(sources[0].path)
                members += [each for source in sources for each in members_within(source, epoch)]
        corpora = self._scopes.as_written.corpora
        with errors_at(f"{place}.corpus"):
            named = written.get("corpus") or below.get("corpus")
            corpus = corpus_called(named, corpora) if named or not models else None
        with errors_at(place):
            if corpus and not models and not written.get("family"):
                below = {"family": family_that_scores(corpus, written.get("task"))}
            family = find_family(str(written.get("family") or below["family"]))
            if corpus:
                family, _ = for_task(family, corpus, below | written)
            own_sweep = (key.partition(".")[0] for key in written.get("sweep") or ())
            own_keys = [*self._written[name], *own_sweep]
            written = merged(below, without_training(written, family, own_keys))
        scope = self._scopes.of(written, place)
        return check_variant(name, written, swept, scope, None, tuple(members), stages)

    def _sources(self, place: str, model: str) -> tuple[list[Any], int | None]:
        """The variants or the model folder that a name stands for, and the epoch that it names."""
        # The name of a variant or a folder may itself end in `@<number>`, like `base@3`.
        name, epoch = model, None
        if found := EPOCH.search(model):
            name, epoch = model[: found.start()], int(found[1])
        if experiment := self.experiment_in(model):
            if name == experiment and experiment not in self._under_way:
                if self.is_study(experiment):
                    raise UserError(f"{place}: `{name}` has trials. Name one, or `{name}/best`.")
                return self.variants(experiment), epoch
            if epoch is not None:
                with suppress(UserError):
                    return [self.variant_called(place, model)], None
            return [self.variant_called(place, name)], epoch
        if expand_home(model).is_dir():
            name, epoch = model, None
        if not (folder := expand_home(name)).is_dir():
            known = self._written.keys() - set(self._under_way)
            raise UserError(
                f"{place}: `{name}` is neither an experiment nor a folder. "
                f"{did_you_mean(name, known)}"
            )
        with errors_at(place):
            return [ModelFolder.open(folder)], epoch

    def _origin(self, place: str, key: str, name: str) -> Variant | ModelFolder:
        if key == "continue_from" and not self.experiment_in(name) and Path(name).is_dir():
            raise UserError(f"{place}: a model folder has no optimizer state. Use `init_from`.")
        sources, epoch = self._sources(place, name)
        origin = sources[0]
        if epoch is not None:
            raise UserError(
                f"{place}: to start from an epoch, name an experiment with `models: [{name}]`"
            )
        if isinstance(origin, Variant) and "/" not in name and name not in origin.names:
            variants = [each.name for each in sources]
            raise UserError(f"{place}: name one variant. {did_you_mean(name, variants)}")
        if origin.members if isinstance(origin, ModelFolder) else origin.is_ensemble:
            raise UserError(f"{place}: `{name}` is an ensemble. Start from one of its members.")
        if isinstance(origin, Variant):
            with errors_at(place):
                origin.check_has_model()
        if isinstance(origin, Variant) and origin.members and key == "continue_from":
            raise UserError(f"{place}: `{name}` has no optimizer state. Use `init_from`.")
        return origin


def _heir_of(above: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    sweep = sweep_to_inherit(above, written) if written.get("inherit_sweep") else {}
    dropped = ["label", "inherit_sweep", "trials"]
    if sets_seed(written) or trains_nothing(written):
        dropped.append("seeds")
    if kinds := kinds_of(written):
        dropped += [*KINDS, *["combine"] * ("models" not in kinds)]
    if "cascade" in kinds:  # Of its parent, it takes only the data and the way of scoring it.
        dropped += above.keys() - {"corpus", "corpora", "steps", "text", "score", "resources"}
    if _translates(written) and not _translates(above):
        above = without_text_of_transcripts(above)
    below = {key: value for key, value in above.items() if key not in dropped}
    return merged(without_other_rule(below, written) | {"sweep": sweep}, written)


def _translates(written: dict[str, Any]) -> bool:
    return written.get("task") == "translation" or written.get("cascade") is not None
