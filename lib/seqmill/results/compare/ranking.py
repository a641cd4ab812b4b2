"""A comparison of systems on one test set by one metric."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from seqmill.engine.plan.config.variant import SEED
from seqmill.errors import UserError, did_you_mean
from seqmill.results.compare.seeds import Pairing
from seqmill.results.compare.systems import System, metrics_of, mixed_scorers_of
from seqmill.results.scores import IN_PERCENT
from seqmill.scoring.bootstrap import interval
from seqmill.scoring.significance import LEVEL, Runs, holm

BASELINE, BETTER, WORSE, NOT_SIGNIFICANT = "baseline", "better", "worse", "not significant"
TESTED, NEEDS_SEEDS = (BETTER, WORSE, NOT_SIGNIFICANT), "needs seeds"


@dataclass(frozen=True)
class Score:
    """The mean over seeds, its 95% interval over test items, and the seeds' standard deviation."""

    value: float
    low: float
    high: float
    spread: float | None


@dataclass
class Row:
    """One system's result. These fields are public, as the JSON of `seqmill compare`."""

    name: str
    settings: dict[str, str]
    """The settings that differ from the baseline's. The baseline lists those that any changes."""
    seeds: int
    unfinished_seeds: int
    dev: float | None
    scores: dict[str, Score]
    verdict: str = BASELINE
    difference: float | None = None
    p_value: float | None = None
    corrected_p_value: float | None = None
    label: str | None = None
    overlap: float | None = None
    """The percentage of the split's items that are also in the training data, if that is known."""


@dataclass(frozen=True)
class Bucket:
    """The results on some of the test set's items."""

    name: str
    items: int
    rows: list[Row]


@dataclass(frozen=True)
class Comparison:
    corpus: str
    split: str
    metric: str
    baseline: str
    is_ranked: bool
    rows: list[Row]
    """The best on dev first, if `is_ranked`."""
    systems: list[System]
    """The baseline, and then the others in the order in which they were named."""
    over_items_alone: bool = False
    """Whether the test is of these very outputs, and ignores the luck of their trainings."""
    by: str | None = None
    """What sorts the items into `buckets`."""
    buckets: list[Bucket] = field(default_factory=list)

    @property
    def lower_is_better(self) -> bool:
        return self.metric in self.systems[0].scored[self.split].lower_is_better

    @cached_property
    def pairings(self) -> list[Pairing]:
        baseline, *others = self.systems
        return [Pairing(system, baseline, self.over_items_alone) for system in others]

    @property
    def may_be_leaked(self) -> bool:
        return any(system.scored[self.split].may_be_leaked for system in self.systems)


def by_test_set(systems: list[System], split: str | None) -> list[tuple[str, list[System]]]:
    """The groups of systems that can be paired, each with the name of its split. Systems on one
    test set belong together if their first metric is the same."""
    groups = defaultdict(list)
    for system in systems:
        others = [each for each in system.scored if each != "dev"]
        name = split or ("test" if "test" in others else next(iter(others), "dev"))
        if scored := system.scored.get(name):
            groups[name, scored.test_set, next(iter(scored.runs))].append(system)
    return [(name, group) for (name, *_), group in groups.items()]


def compare_systems(
    systems: list[System],
    split: str,
    baseline: System,
    metric: str | None = None,
    over_items_alone: bool = False,
) -> Comparison:
    known = metrics_of(systems, split)
    if (metric := metric or known[0]) not in known:
        raise UserError(f"there is no metric `{metric}`. {did_you_mean(metric, known)}")
    if lacking := [each.name for each in systems if metric not in each.scored[split].runs]:
        raise UserError(
            f"there is no metric `{metric}` for {', '.join(lacking)}. Compare by one that all "
            "have, or give them the same `score.metrics`."
        )
    corpus = next(each.pipelines[0].variant.corpus.name for each in systems if each.pipelines)
    lower_is_better = metric in baseline.scored[split].lower_is_better
    dev_sets = {each.scored["dev"].test_set for each in systems if "dev" in each.scored}
    if fault := mixed_scorers_of(systems, split, metric):
        raise UserError(fault)
    shows_dev = not mixed_scorers_of(systems, "dev", metric)
    is_ranked = shows_dev and len(dev_sets) == 1

    differing = {each: _differing(each.settings, baseline.settings) for each in systems}
    differing[baseline] = {key for keys in differing.values() for key in keys}
    rows = {each: _row(each, split, metric, differing[each], shows_dev) for each in systems}
    runs = {each: each.scored[split].runs[metric] for each in systems}
    ordered = list(rows.values())
    if is_ranked:
        sign = 1 if lower_is_better else -1
        ordered.sort(key=lambda row: np.inf if row.dev is None else sign * row.dev)
    named = [baseline, *(each for each in systems if each is not baseline)]
    comparison = Comparison(
        corpus, split, metric, baseline.name, is_ranked, ordered, named, over_items_alone
    )
    record_tests(rows, runs, comparison.pairings, baseline.scored[split].items)
    give_verdicts(ordered, lower_is_better)
    return comparison


def record_tests(
    rows: dict[System, Row], runs: dict[System, Runs], pairings: list[Pairing], items: int
) -> None:
    """Fill in each row's difference from the baseline, and its p-value if it can be tested."""
    for pairing in pairings:
        row, own, baseline = rows[pairing.system], runs[pairing.system], runs[pairing.baseline]
        row.difference = float(own.values.mean() - baseline.values.mean())
        if pairing.needs_seeds:
            row.verdict = NEEDS_SEEDS
        else:
            row.p_value = pairing.p_value(own, baseline, items)


def give_verdicts(rows: list[Row], lower_is_better: bool) -> None:
    """Correct the p-values of these rows as one family of tests, and fill in the verdicts."""
    tested = [(row, row.p_value) for row in rows if row.p_value is not None]
    for (row, _), corrected in zip(tested, holm([p for _, p in tested]), strict=True):
        is_better = ((row.difference or 0) < 0) == lower_is_better
        row.corrected_p_value = corrected
        row.verdict = NOT_SIGNIFICANT if corrected >= LEVEL else BETTER if is_better else WORSE


def score_of(runs: Runs, metric: str, items: int) -> Score:
    low, high = interval(runs.resamples.mean(axis=0), items, bool(IN_PERCENT.fullmatch(metric)))
    spread = float(runs.values.std(ddof=1)) if len(runs.values) > 1 else None
    return Score(float(runs.values.mean()), low, high, spread)


def _differing(own: dict[str, str], other: dict[str, str]) -> set[str]:
    if not own or not other:
        return set()
    if own["family"] != other["family"]:  # Nearly every setting differs then.
        return {"family"}
    keys = own.keys() | other.keys()
    if "models" in keys:  # A model folder does not record every section.
        keys = (own.keys() & other.keys()) | (keys & {"models", "combine"})
    if SEED not in own.keys() & other.keys():  # One of the two sweeps over seeds.
        keys.discard(SEED)
    return {key for key in keys if own.get(key, "null") != other.get(key, "null")}


def _row(system: System, split: str, metric: str, keys: set[str], shows_dev: bool) -> Row:
    scored, dev = system.scored[split], system.scored.get("dev") if shows_dev else None
    if "train.dropout_schedule" in keys and not system.settings.get("train.dropout_schedule"):
        keys = {*keys, "model.dropout"}  # Without a schedule, that holds throughout.
    return Row(
        name=system.name,
        label=system.label,
        overlap=scored.overlap["value"] if scored.overlap else None,
        settings={key: value for key, value in system.settings.items() if key in keys},
        seeds=len(scored.runs[metric].values),
        unfinished_seeds=system.unfinished,
        dev=float(dev.runs[metric].values.mean()) if dev and metric in dev.runs else None,
        scores={
            name: score_of(runs, name, scored.items_scored_by(name))
            for name, runs in scored.runs.items()
        },
    )
