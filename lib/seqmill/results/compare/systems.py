"""A system is the variants of an experiment that differ only in their seed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from seqmill.data.corpora.splits import SUMMARY
from seqmill.engine.plan.config.variant import SEED, Variant, shown
from seqmill.engine.plan.jobs.pipeline import OnMember, Pipeline
from seqmill.engine.store.folder import RESAMPLES_FILE, SCORES_FILE
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import hash_of
from seqmill.engine.store.lineage import lineage_of
from seqmill.files.atomic import read_json
from seqmill.results.scorers import Scorer, mixed_scorers, scorer_of, way_of_scoring
from seqmill.scoring.bootstrap import ItemStatistics
from seqmill.scoring.significance import Runs
from seqmill.tasks.registry import task_of

MODEL_KEYS = ("train.init_from", "train.continue_from", "models", "cascade")
"""The settings that name other experiments' models, and so may name one of their seeds."""
_SEED_IN_NAME = re.compile(r"train\.seed=\d+,|[/,]train\.seed=\d+")


@dataclass(frozen=True)
class Scored:
    """A system's scores on one split."""

    runs: dict[str, Runs]
    """By metric. Systems are ranked by the first."""
    test_set: str
    """A hash of the items and of the way in which they are scored."""
    items: int
    lower_is_better: set[str]
    details: dict[str, dict[str, Any]]
    """The first seed's scores as they are stored, with their signatures and baselines."""
    scorers: dict[str, list[Scorer]]
    """By metric, for each seed."""
    overlap: dict[str, Any] | None
    """That of the seed with the most."""
    altered: Counter[str]
    """How many items the model had to cut or could not spell, over all seeds."""

    @classmethod
    def of(
        cls,
        seeds: list[tuple[dict[str, Any], dict[str, Any]]],
        test_set: str,
        items: int,
        variant: Variant,
    ) -> Self:
        """From each seed's scores and resamples."""
        runs = {
            metric: Runs(
                np.array([scores[metric]["value"] for scores, _ in seeds]),
                np.array([resamples[metric] for _, resamples in seeds]),
            )
            for metric in seeds[0][1]
        }
        family, first = variant.family, seeds[0][0]
        errors = (*task_of(family.task, family.item).lower_is_better, *family.lower_is_better)
        falling = {each for each in runs if first[each].get("lower_is_better", each in errors)}
        scorers = {
            metric: [scorer_of(variant, metric, scores[metric]) for scores, _ in seeds]
            for metric in runs
        }
        overlaps = (scores["overlap"] for scores, _ in seeds if "overlap" in scores)
        overlap = max(overlaps, key=lambda each: each["value"], default=None)
        altered = Counter[str]()
        for scores, _ in seeds:
            altered.update(next(iter(scores.values())).get("altered", {}))
        return cls(runs, test_set, items, falling, first, scorers, overlap, altered)

    @property
    def may_be_leaked(self) -> bool:
        return bool(self.overlap and (self.overlap["value"] or "is_lower_bound" in self.overlap))

    def items_scored_by(self, metric: str) -> int:
        """An accuracy leaves out the items that have no label."""
        return min(self.items, self.details[metric].get("total", self.items))


class OutsideOutput(NamedTuple):
    """What was read and computed from a file of `--outside`, which the store does not hold."""

    lines: list[str]
    statistics: dict[str, ItemStatistics]


@dataclass(eq=False)
class System:
    name: str
    pipelines: list[Pipeline] = field(default_factory=list)
    """One per finished seed, and none for an outside system."""
    unfinished: int = 0
    scored: dict[str, Scored] = field(default_factory=dict)
    label: str | None = None
    """What tables call it, if the config gives a `label`."""
    outside: dict[str, OutsideOutput] = field(default_factory=dict)
    """By split."""

    @property
    def corpus(self) -> str:
        return self.pipelines[0].variant.corpus.name if self.pipelines else ""

    @property
    def is_of_mixture(self) -> bool:
        return any(isinstance(each, OnMember) for each in self.pipelines)

    @property
    def title(self) -> str:
        return self.label or self.name

    @cached_property
    def behind_seeds(self) -> list[set[str]]:
        """For each seed, all trainings behind its outputs, those of its ancestors included."""
        return [
            lineage_of(next(iter(each.decoded.values())), each.graph.local_files.digests).trainings
            for each in self.pipelines
        ]

    @cached_property
    def settings(self) -> dict[str, str]:
        if not self.pipelines or not self.pipelines[0].variant.has_model:
            return {}
        variant = self.pipelines[0].variant
        settings = {"family": variant.family.name, **variant.parameters}
        if SEED in variant.swept:
            del settings[SEED]
        for key in _sweeps_over_models_seeds(variant):
            settings[key] = _without_seeds(settings[key])
            settings.pop(SEED, None)
        return settings


def mixed_scorers_of(systems: Iterable[System], split: str, metric: str) -> str | None:
    """Why these systems' scores, or those of one's seeds, cannot be compared, if so."""
    named: list[tuple[str, Scorer]] = []
    for system in systems:
        scorers = system.scored[split].scorers.get(metric, []) if split in system.scored else []
        names = [each.variant.name for each in system.pipelines] or [system.name]
        named += zip(names, scorers, strict=False)
    return mixed_scorers(metric, named)


def metrics_of(systems: Iterable[System], split: str) -> list[str]:
    return list(dict.fromkeys(name for each in systems for name in each.scored[split].runs))


def system_name(variant: Variant) -> str:
    """The variant's name without its seed, and without those of the models that it names."""
    values = {key: shown(value) for key, value in variant.swept.items() if key != SEED}
    for key, distinct in _sweeps_over_models_seeds(variant).items():
        values[key] = _without_seeds(values[key])
        if distinct == 1:
            del values[key]
    swept = ",".join(f"{key}={value}" for key, value in values.items())
    return "/".join(filter(None, [variant.experiment, swept]))


def _sweeps_over_models_seeds(variant: Variant) -> dict[str, int]:
    """The swept keys whose values repeat but for a seed, each with its number of other values."""
    swept = {key: variant.keys.sweep[key] for key in MODEL_KEYS if key in variant.swept}
    distinct = {key: len({_without_seeds(shown(each)) for each in swept[key]}) for key in swept}
    return {key: count for key, count in distinct.items() if count < len(swept[key])}


def _without_seeds(names: str) -> str:
    return _SEED_IN_NAME.sub("", names)


def gather_systems(pipelines: Iterable[Pipeline], store: Freshness) -> list[System]:
    """In the order of the config. A seed counts once all its scores are fresh. A mixture gives
    a system for each of its corpora."""
    seeds_by_name = defaultdict(list)
    for whole in (each for each in pipelines if not each.is_unfinished_trial):
        for pipeline in whole.by_corpus():
            member = pipeline.variant.corpus.name * (pipeline is not whole)
            seeds_by_name[system_name(pipeline.variant), member].append(pipeline)

    systems = []
    for (name, _), seeds in seeds_by_name.items():
        finished = [
            seed
            for seed in sorted(seeds, key=lambda seed: seed.variant.settings.train.seed)
            if all(store.is_fresh(job.address) for job in seed.scored.values())
        ]
        system = System(name, finished, len(seeds) - len(finished))
        variant = seeds[0].variant
        if label := variant.keys.label:
            swept = name.partition("/")[2]
            # A swept label tells the variants apart by itself.
            system.label = f"{label} ({swept})" if swept and "label" not in variant.swept else label
        for split in finished[0].scored if finished else ():
            outs = [store.folder(seed.scored[split].address).out for seed in finished]
            stored = [(read_json(o / SCORES_FILE), read_json(o / RESAMPLES_FILE)) for o in outs]
            if stored[0][1]:
                test_set = _test_set(finished[0], split, store)
                scores = stored[0][0]  # With no training data, the first metric has the count.
                items = scores.get("overlap", next(iter(scores.values())))["items"]
                system.scored[split] = Scored.of(stored, test_set, items, variant)
        systems.append(system)
    return systems


def _test_set(pipeline: Pipeline, split: str, store: Freshness) -> str:
    parsed = pipeline.job(f"parsed.{split}")
    record = store.record(parsed.address)
    # By content where it is known, so that a compressed copy is the same test set.
    content = record and {name: file for name, file in record.wrote.items() if name != SUMMARY}
    return hash_of([content or parsed.hash, way_of_scoring(pipeline, split, store)])
