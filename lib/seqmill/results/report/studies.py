"""The report's section on a study or a sweep: dev scores by setting, and the winner."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from seqmill.engine.plan.config.variant import BEST, SEED, shown
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.searches import Trial, dev_score
from seqmill.engine.store.freshness import Freshness
from seqmill.results.scores import fresh_scores, shown_score, spelled
from seqmill.training.trials import Range, Space, State, importances

FEWEST_SWEPT = 4
"""A smaller sweep is read more easily from the table of scores."""
MOST_TICKS, LONGEST_TICK = 6, 14
MARGIN = 0.06


@dataclass(frozen=True)
class Point:
    """A trial, or a combination of swept values with all its seeds."""

    name: str
    values: dict[str, Any]
    score: float
    rank: tuple[float, ...]
    """Lower is better."""
    state: State = State.COMPLETE
    curve: Sequence[float] = ()


def studies(plan: Plan, store: Freshness) -> list[dict[str, Any]]:
    found = (
        _of_trials(name, plan, store)
        if plan.checked.experiments.is_study(name)
        else _of_sweep(name, plan, store)
        for name in plan.config.experiments
    )
    return list(filter(None, found))


def _of_trials(name: str, plan: Plan, store: Freshness) -> dict[str, Any] | None:
    trials = [trial for trial in plan.searches.trials.get(name, ()) if trial.outcome]
    if not (points := [_point_of(trial) for trial in trials if trial.dev_scores]):
        return None
    study, states = plan.searches.experiments.study(name), Counter(t.state for t in trials)
    metric = study.corner.settings.train.select_by
    winner = plan.searches.best_so_far(name)
    return _section(name, metric, points, study.space) | {
        "tally": ", ".join(f"{states[state]} {state}" for state in State if states[state])
        + f", of {study.keys.count} trials",
        "is_final": name not in plan.undecided,
        "seeds": _seeds(name, [winner.pipeline] if winner and winner.pipeline else [], plan, store),
        "faults": [
            (t.number, t.state, t.outcome.reason) for t in trials if t.outcome and t.outcome.reason
        ],
    }


def _point_of(trial: Trial) -> Point:
    """As Optuna ranks them: the complete ones first, and the others by how far they came."""
    costs, name = trial.outcome.costs if trial.outcome else (), f"trial {trial.number}"
    rank = (1, -len(costs), costs[-1]) if trial.cost is None else (0, trial.cost)
    score = trial.dev_scores[-1] if trial.score is None else trial.score
    return Point(name, trial.values or {}, score, rank, State(trial.state), trial.dev_scores)


def _of_sweep(name: str, plan: Plan, store: Freshness) -> dict[str, Any] | None:
    seeds: dict[str, list[Pipeline]] = defaultdict(list)
    for pipeline in plan.of_targets([name]):
        seeds[pipeline.variant.name_without_seed].append(pipeline)
    if len(seeds) < FEWEST_SWEPT or plan.checked.experiments.why_no_best(name):
        return None
    points, metrics = [], set[str]()
    for system, pipelines in seeds.items():
        jobs = [(job, p) for p in pipelines for job in p.jobs_as("dev", "scored.dev").values()]
        if all(store.is_fresh(job.address) for job, _ in jobs):
            names, scores, costs = zip(*(dev_score(*each, store) for each in jobs), strict=True)
            values = {
                key: value for key, value in pipelines[0].variant.swept.items() if key != SEED
            }
            points.append(Point(system, values, fmean(scores), (fmean(costs),)))
            metrics.update(names)
    if len(points) < FEWEST_SWEPT or len(metrics) > 1:
        return None
    sweep = seeds[points[0].name][0].variant.keys.sweep
    winner = min(points, key=lambda point: point.rank)
    return _section(name, metrics.pop(), points, {key: sweep[key] for key in winner.values}) | {
        "tally": f"{len(points)} of {len(seeds)} combinations",
        "is_final": len(points) == len(seeds),
        "seeds": _seeds(name, seeds[winner.name], plan, store),
        "faults": [],
    }


def _section(name: str, metric: str, points: list[Point], space: Space) -> dict[str, Any]:
    ranked = sorted(points, key=lambda point: point.rank)
    winner = ranked[0] if ranked[0].state == State.COMPLETE else None
    with warnings.catch_warnings(action="ignore"):  # Optuna warns of few trials, as the page does.
        shares = importances(space, [point.values for point in ranked])
    scores = _Axis([point.score for point in points])

    def mark(point: Point) -> dict[str, str]:
        kind = "winner" if point is winner else str(point.state)
        values = ", ".join(f"{key}={shown(value)}" for key, value in point.values.items())
        return {"kind": kind, "title": f"{point.name}, {point.state}: {point.score:.4g} ({values})"}

    panels = []
    for key in sorted(space, key=lambda key: -shares.get(key, 0)):
        axis = _axis_of(space[key])
        dots = [mark(p) | {"x": axis.at(p.values[key]), "y": scores.at(p.score)} for p in ranked]
        panels.append({"key": key, "share": shares.get(key), "x": axis.ticks, "dots": dots[::-1]})
    return {
        "name": name,
        "metric": spelled(metric),
        "y": scores.ticks,
        "panels": panels,
        "curves": _curves([(mark(point), point.curve) for point in ranked[::-1] if point.curve]),
        "winner": winner and winner.name,
        "values": {key: shown(value) for key, value in winner.values.items()} if winner else {},
    }


def _curves(marked: list[tuple[dict[str, str], Sequence[float]]]) -> dict[str, Any] | None:
    if not marked:
        return None
    scores = _Axis([score for _, curve in marked for score in curve])
    epochs = _Choices(list(range(1, max(len(curve) for _, curve in marked) + 1)))
    lines = [
        mark | {"points": [(epochs.at(n), scores.at(score)) for n, score in enumerate(curve, 1)]}
        for mark, curve in marked
    ]
    return {"x": epochs.ticks, "y": scores.ticks, "lines": lines}


def _seeds(
    name: str, winners: list[Pipeline], plan: Plan, store: Freshness
) -> list[dict[str, Any]]:
    """The first metric on each split, of the winner and of the experiments that extend it."""
    heirs = (
        n for n, each in plan.config.experiments.items() if each.get("extends") == f"{name}/{BEST}"
    )
    systems = defaultdict(list)
    for pipeline in (*winners, *plan.of_targets(heirs)):
        systems[pipeline.variant.name_without_seed].append(fresh_scores(pipeline, store))
    rows = []
    for system, seeds in systems.items():
        cells = {}
        for split in (split for split in seeds[0] if all(split in each for each in seeds)):
            metric = next(iter(seeds[0][split]))
            values = [each[split][metric]["value"] for each in seeds]
            spread = f" ± {shown_score(stdev(values), metric)}" if values[1:] else ""
            cells[f"{split} {spelled(metric)}"] = shown_score(fmean(values), metric) + spread
        rows += [{"name": system, "seeds": len(seeds), "cells": cells}] * bool(cells)
    return rows


class _Axis:
    """Places are in percent of a chart's side. `ticks` has a label for some of them."""

    def __init__(self, values: Sequence[float], is_log: bool = False) -> None:
        self._scale = math.log10 if is_log else float
        self._low, self._high = self._scale(min(values)), self._scale(max(values))
        marks = [min(values), max(values)]
        middle = math.sqrt(marks[0] * marks[1]) if is_log else fmean(marks)
        self.ticks = {self.at(value): f"{value:.3g}" for value in (*marks, float(f"{middle:.3g}"))}
        self.ticks = {at: text for at, text in self.ticks.items() if 0 <= at <= 100}

    def at(self, value: Any) -> float:
        span = self._high - self._low
        share = (self._scale(value) - self._low) / span if span else 0.5
        return round(100 * (MARGIN + share * (1 - 2 * MARGIN)), 1)


class _Choices:
    """An axis with one place for each listed value."""

    def __init__(self, choices: list[Any]) -> None:
        self._places = {shown(choice): place for place, choice in enumerate(choices)}
        labelled = choices[:: -(-len(choices) // MOST_TICKS)]
        self.ticks = {self.at(choice): shown(choice)[:LONGEST_TICK] for choice in labelled}

    def at(self, value: Any) -> float:
        return round(100 * (self._places[shown(value)] + 0.5) / len(self._places), 1)


def _axis_of(values: Range | list[Any]) -> _Axis | _Choices:
    return _Axis(values.ends, values.log) if isinstance(values, Range) else _Choices(values)
