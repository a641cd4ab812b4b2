"""The `experiments` section: inheritance, sweeps, and the models that experiments name."""

import math
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from seqmill.engine.plan.config.cascades import paired_seeds, seeds_of_stage
from seqmill.engine.plan.config.corpora import Corpus
from seqmill.engine.plan.config.fit import check_variant
from seqmill.engine.plan.config.keys import RULE_NAMES, ExperimentKeys, errors_at
from seqmill.engine.plan.config.members import members_within
from seqmill.engine.plan.config.origins import heritable, named_origin
from seqmill.engine.plan.config.tasks import for_task, without_text_of_transcripts
from seqmill.engine.plan.config.untrained import (
    KINDS,
    family_that_scores,
    from_first_model,
    kinds_of,
    trains_nothing,
    without_training,
)
from seqmill.engine.plan.config.variant import SEED, Member, Variant, shown
from seqmill.engine.store.model_code import check_code_of_model
from seqmill.engine.trained.folder import ModelFolder
from seqmill.errors import UserError, did_you_mean
from seqmill.families import find_family
from seqmill.settings import checked, expand_home, flattened, merged

MOST_VARIANTS = 10_000
EPOCH = re.compile(r"@([0-9]{1,9})$")


class Experiments:
    """Checks each experiment on first use, after the experiments that it depends on."""

    def __init__(self, written: dict[str, dict[str, Any]], corpora: dict[str, Corpus]) -> None:
        self._written, self._corpora = written, corpora
        self._checked: dict[str, list[Variant]] = {}
        self._under_way: list[str] = []

    def variants(self, name: str) -> list[Variant]:
        if name not in self._checked:
            self._under_way.append(name)
            self._checked[name] = [
                variant
                for written, swept in _sweep(name, self._written)
                for variant in self._variants_of(name, written, swept)
            ]
            self._under_way.pop()
        return self._checked[name]

    def resolved(self, name: str) -> dict[str, Any]:
        """The experiment as it would be written without `extends`."""
        written, first = _inherited(name, self._written, []), self.variants(name)[0]
        if not first.trains:
            kind = {key: first.written.get(key) for key in KINDS}
            kept = without_training(written | kind, first.family)
            written = {key: value for key, value in written.items() if key in kept}
        dropped = ("extends", "inherit_sweep", *["sweep"] * (not first.swept))
        return {key: value for key, value in written.items() if key not in dropped}

    def experiment_in(self, model: str) -> str | None:
        """The experiment that an entry of `models` refers to, or None if it names a folder."""
        experiment, _, swept = model.partition("/")
        experiment = experiment if swept else EPOCH.sub("", experiment)
        return experiment if experiment in self._written and (not swept or "=" in swept) else None

    def warnings(self) -> Iterator[str]:
        for name, written in self._written.items():
            parent = written.get("extends")
            if parent is None or written.get("inherit_sweep") is not None:
                continue
            lost = _sweep_to_inherit(_inherited(str(parent), self._written, []), written)
            if lost and self.variants(name)[0].trains:
                yield (
                    f"experiments.{name}: `{parent}` sweeps {', '.join(lost)}, and `extends` does "
                    "not inherit that. Add `inherit_sweep: true` to inherit the sweep, or "
                    "`inherit_sweep: false` to silence this warning."
                )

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
        written = {"corpus": pairs[0][0].corpus.name, "task": "translation"} | written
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
        return check_variant(name, written, swept, self._corpora, origin)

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
        if not models and not written.get("family"):
            corpus = str(written.get("corpus") or "")
            if corpus not in self._corpora:
                fault = f"there is no corpus `{corpus}`" if corpus else "this key is required"
                raise UserError(f"{place}.corpus: {fault}. {did_you_mean(corpus, self._corpora)}")
            with errors_at(place):
                below = {"family": family_that_scores(self._corpora[corpus], written.get("task"))}
        with errors_at(place):
            family = find_family(str(written.get("family") or below["family"]))
            if known := self._corpora.get(str(written.get("corpus") or below.get("corpus"))):
                family, _ = for_task(family, known, below | written)
            own_sweep = (key.partition(".")[0] for key in written.get("sweep") or ())
            own_keys = [*self._written[name], *own_sweep]
            written = merged(below, without_training(written, family, own_keys))
        return check_variant(name, written, swept, self._corpora, None, tuple(members), stages)

    def _sources(self, place: str, model: str) -> tuple[list[Any], int | None]:
        """The variants or the model folder that a name stands for, and the epoch that it names."""
        # The name of a variant or a folder may itself end in `@<number>`, like `base@3`.
        name, epoch = model, None
        if found := EPOCH.search(model):
            name, epoch = model[: found.start()], int(found[1])
        if experiment := self.experiment_in(model):
            if experiment in self._under_way:
                circle = " -> ".join([*self._under_way, experiment])
                raise UserError(f"{place}: {circle} goes in a circle")
            variants = {variant.name: variant for variant in self.variants(experiment)}
            by_name = {each: variant for variant in variants.values() for each in variant.names}
            if name == experiment:
                return list(variants.values()), epoch
            if model in by_name:
                return [by_name[model]], None
            if name not in by_name:
                raise UserError(f"{place}: name one variant. {did_you_mean(name, variants)}")
            return [by_name[name]], epoch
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
        if isinstance(origin, Variant) and name not in origin.names:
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


def _sweep(
    name: str, experiments: dict[str, dict[str, Any]]
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """For each combination of swept values, yield (the experiment with those values, the
    values)."""
    place = f"experiments.{name}"
    if name in RULE_NAMES:
        raise UserError(
            f"{place}: `{name}` is the name of a rule. Call the experiment anything but "
            f"{', '.join(RULE_NAMES)}."
        )
    written = _inherited(name, experiments, [])
    # `family` and `corpus` are required, but the sweep may be what sets them. So check it alone.
    alone = {"sweep": written.get("sweep") or {}, "seeds": written.get("seeds")}
    keys = checked(ExperimentKeys, {"family": "", "corpus": "", **alone}, place)
    sweep = keys.sweep
    if keys.seeds:
        if trains_nothing(written):
            raise UserError(f"{place}: `seeds` has no effect, as nothing is trained")
        if _sets_seed(experiments[name]):
            raise UserError(f"{place}: set only one of `seeds` and `{SEED}`")
        sweep = sweep | {SEED: list(range(1, keys.seeds + 1))}
    if (count := math.prod(map(len, sweep.values()))) > MOST_VARIANTS:
        raise UserError(
            f"{place}.sweep: it has {count:,} combinations, and the limit is {MOST_VARIANTS:,}"
        )
    for key, values in sweep.items():
        if key.partition(".")[0] in ("extends", "sweep", "inherit_sweep", "seeds"):
            raise UserError(f"{place}.sweep: `{key}` cannot be swept")
        if len(set(map(shown, values))) < len(values):
            raise UserError(f"{place}.sweep: `{key}` has the same value twice")

    for combination in product(*sweep.values()):
        swept = dict(zip(sweep, combination, strict=True))
        yield _with_values(written, swept), swept


def _inherited(name: str, experiments: dict[str, dict[str, Any]], heirs: list[str]) -> dict:
    """The experiment merged with all that it `extends`. `heirs` is the chain so far, to find
    cycles."""
    written = experiments[name]
    if written.get("extends") is None:
        if written.get("inherit_sweep"):
            raise UserError(f"experiments.{name}: `inherit_sweep` has no effect without `extends`")
        return written
    parent, place = str(written["extends"]), f"experiments.{name}.extends"
    if parent not in experiments:
        known = experiments.keys() - {name}
        raise UserError(
            f"{place}: there is no experiment `{parent}`. {did_you_mean(parent, known)}"
        )
    if parent in (*heirs, name):
        raise UserError(f"{place}: {' -> '.join([*heirs, name, parent])} goes in a circle")
    above = _inherited(parent, experiments, [*heirs, name])
    sweep = _sweep_to_inherit(above, written) if written.get("inherit_sweep") else {}
    dropped = ["label", "inherit_sweep"]
    if _sets_seed(written) or trains_nothing(written):
        dropped.append("seeds")
    if kinds := kinds_of(written):
        dropped += [*KINDS, *["combine"] * ("models" not in kinds)]
    if "cascade" in kinds:  # Of its parent, it takes only the data and the way of scoring it.
        dropped += above.keys() - {"corpus", "text", "score", "resources"}
    if _translates(written) and not _translates(above):
        above = without_text_of_transcripts(above)
    below = {key: value for key, value in above.items() if key not in dropped}
    return merged(below | {"sweep": sweep}, written)


def _translates(written: dict[str, Any]) -> bool:
    return written.get("task") == "translation" or written.get("cascade") is not None


def _sets_seed(written: dict[str, Any]) -> bool:
    sweep = written.get("sweep")
    return SEED in flattened(written) or (isinstance(sweep, dict) and SEED in sweep)


def _sweep_to_inherit(parent: dict[str, Any], heir: dict[str, Any]) -> dict[str, Any]:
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


def _with_values(written: dict[str, Any], swept: dict[str, Any]) -> dict[str, Any]:
    for dotted, value in swept.items():
        for key in reversed(dotted.split(".")):
            value = {key: value}
        written = merged(written, value)
    return written
