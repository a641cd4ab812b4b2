"""A comparison of systems on one test set, as plain data."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from seqmill.errors import UserError, did_you_mean
from seqmill.reporting.comparison.systems import SEED, System
from seqmill.scoring.significance import LEVEL, Runs, holm, paired_p_value


@dataclass(frozen=True)
class Score:
    """The mean over seeds, its 95% interval over test items, and the seeds' standard deviation."""

    value: float
    low: float
    high: float
    spread: float | None


@dataclass
class Row:
    name: str
    settings: dict[str, str]
    """Those in which it differs from the baseline. For the baseline, those in which any does."""
    seeds: int
    unfinished_seeds: int
    dev: float | None
    scores: dict[str, Score]
    verdict: str = "baseline"
    difference: float | None = None
    p_value: float | None = None
    corrected_p_value: float | None = None
    label: str | None = None


@dataclass(frozen=True)
class Comparison:
    corpus: str
    split: str
    metric: str
    baseline: str
    is_ranked: bool
    rows: list[Row]


def default_split(system: System) -> str:
    others = [split for split in system.scored if split != "dev"]
    return "test" if "test" in others else others[0] if others else "dev"


def by_test_set(systems: list[System], split: str | None) -> list[tuple[str, list[System]]]:
    """The groups that can be paired, each with the name of its split. Systems that rank by the
    same metric belong together, whichever others they have."""
    groups = defaultdict(list)
    for system in systems:
        if scored := system.scored.get(name := split or default_split(system)):
            groups[name, scored.test_set, next(iter(scored.runs))].append(system)
    return [(name, group) for (name, *_), group in groups.items()]


def compare_systems(
    systems: list[System], split: str, baseline: System, metric: str | None = None
) -> Comparison:
    known = dict.fromkeys(name for each in systems for name in each.scored[split].runs)
    if (metric := metric or next(iter(known))) not in known:
        raise UserError(f"there is no metric `{metric}`. {did_you_mean(metric, known)}")
    if lacking := [each.name for each in systems if metric not in each.scored[split].runs]:
        raise UserError(
            f"there is no metric `{metric}` for {', '.join(lacking)}. Compare by one that all "
            "have, or give them the same `score.metrics`."
        )
    variant = next(each.pipelines[0].variant for each in systems if each.pipelines)
    sign = -1 if metric in baseline.scored[split].lower_is_better else 1
    dev_sets = {each.scored["dev"].test_set for each in systems if "dev" in each.scored}
    is_ranked = len(dev_sets) == 1

    differing = {each: _differing(each.settings, baseline.settings) for each in systems}
    differing[baseline] = {key for keys in differing.values() for key in keys}
    rows = {each: _row(each, split, metric, differing[each]) for each in systems}
    rivals = [each for each in systems if each is not baseline]
    p_values = [_p_value(rival, baseline, split, metric) for rival in rivals]
    for rival, p_value, corrected in zip(rivals, p_values, holm(p_values), strict=True):
        row = rows[rival]
        row.difference = row.scores[metric].value - rows[baseline].scores[metric].value
        row.p_value, row.corrected_p_value = p_value, corrected
        row.verdict = "better" if sign * row.difference > 0 else "worse"
        if corrected >= LEVEL:
            row.verdict = "not significant"

    ordered = list(rows.values())
    if is_ranked:
        ordered.sort(key=lambda row: np.inf if row.dev is None else -sign * row.dev)
    return Comparison(variant.corpus.name, split, metric, baseline.name, is_ranked, ordered)


def _p_value(system: System, baseline: System, split: str, metric: str) -> float:
    own, other = system.scored[split], baseline.scored[split]
    same_models = system.trainings == baseline.trainings
    return paired_p_value(own.runs[metric], other.runs[metric], own.items, same_models)


def _differing(own: dict[str, str], other: dict[str, str]) -> set[str]:
    if not own or not other:
        return set()
    if own["family"] != other["family"]:  # Then nearly every setting would be listed.
        return {"family"}
    keys = own.keys() | other.keys()
    if "models" in keys:  # Of a model folder, only some sections are known.
        keys = (own.keys() & other.keys()) | (keys & {"models", "combine"})
    if SEED not in own.keys() & other.keys():  # One of them sweeps it.
        keys.discard(SEED)
    return {key for key in keys if own.get(key, "null") != other.get(key, "null")}


def _row(system: System, split: str, metric: str, keys: set[str]) -> Row:
    dev = system.scored.get("dev")
    return Row(
        name=system.name,
        label=system.label,
        settings={key: value for key, value in system.settings.items() if key in keys},
        seeds=len(system.scored[split].runs[metric].values),
        unfinished_seeds=system.unfinished,
        dev=float(dev.runs[metric].values.mean()) if dev and metric in dev.runs else None,
        scores={name: _score(runs) for name, runs in system.scored[split].runs.items()},
    )


def _score(runs: Runs) -> Score:
    low, high = np.percentile(runs.resamples.mean(axis=0), [2.5, 97.5]).tolist()
    spread = float(runs.values.std(ddof=1)) if len(runs.values) > 1 else None
    return Score(float(runs.values.mean()), low, high, spread)
