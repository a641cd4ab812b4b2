"""Learning curves, and the schedules that shaped them, as data for `curves.js` to draw."""

import math
from collections import defaultdict
from typing import Any

from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.store.freshness import Freshness
from seqmill.results.compare.systems import System
from seqmill.results.scores import spelled
from seqmill.training.metrics import METRICS_FILE, read_metrics

# Okabe and Ito's palette, with grey for its yellow. It suits readers with colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#8c8c8c")
LOSSES = {"train/loss": "Training loss", "dev/loss": "Dev loss"}
SCHEDULES = {"dropout": "Dropout", "learning_rate": "Learning rate"}
MOST_SEEDS, MOST_POINTS = 3, 300


def learning_curves(systems: list[System], store: Freshness) -> dict[str, Any] | None:
    """For the first of these systems, as many as there are colours. None if none was trained."""
    by_training = defaultdict(list)  # Systems that differ only in decoding share their curves.
    for system in systems:
        if system.pipelines[0].variant.trains:
            trainings = tuple(job.hash for seed in system.pipelines for job in seed.trainings)
            by_training[trainings].append(system)
    drawn = list(by_training.values())[: len(COLOURS)]

    panels: dict[tuple[str, str], dict[str, Any]] = {}
    legend: list[dict[str, str]] = []
    for system, *others in drawn:
        has_curves = False
        for pipeline in system.pipelines[:MOST_SEEDS]:
            titles, seed = _titles(system, pipeline), pipeline.variant.settings.train.seed
            for key, points in _read_curves(pipeline, set(titles), store).items():
                kind = _kind_of_loss(pipeline) if key in LOSSES else ""
                panel: dict[str, Any] = {"key": key, "title": titles[key], "kind": kind}
                panel |= {"is_schedule": key in SCHEDULES, "lines": []}
                name = system.title + f", seed {seed}" * (len(system.pipelines) > 1)
                line = {"system": len(legend), "name": name, **_thinned(points)}
                panels.setdefault((key, kind), panel)["lines"].append(line)
                has_curves = True
        if has_curves:
            more = f" and {len(others)} more" if len(others) > 1 else ""
            name = system.title + (more or "".join(f" and {each.title}" for each in others))
            legend.append({"name": name, "colour": COLOURS[len(legend)]})
    if not panels:
        return None

    kinds = list(dict.fromkeys(kind for _, kind in panels if kind))
    ordered = sorted(panels.values(), key=lambda panel: _place(panel["key"], panel["kind"], kinds))
    return {
        "legend": legend,
        "panels": ordered,
        "has_several_losses": len(kinds) > 1,
        "not_drawn": sum(map(len, by_training.values())) - sum(map(len, drawn)),
        "omits_seeds": any(len(system.pipelines) > MOST_SEEDS for system, *_ in drawn),
    }


def _titles(system: System, pipeline: Pipeline) -> dict[str, str]:
    """The curves to draw, by key. Dev scores exist only if the training measured them."""
    first_metric = next(iter(next(iter(system.scored.values())).runs))
    metrics = (first_metric, pipeline.variant.settings.train.select_by)
    return {f"dev/{name}": f"Dev {spelled(name)}" for name in metrics} | LOSSES | SCHEDULES


def _kind_of_loss(pipeline: Pipeline) -> str:
    """Each family, and each pretrained model, has its own loss, which gets its own axis."""
    return pipeline.variant.parameters.get("pretrained.hf") or pipeline.variant.family.name


def _place(key: str, kind: str, kinds: list[str]) -> tuple[int, int, bool]:
    if key in LOSSES:
        return 0, kinds.index(kind), key.startswith("dev/")
    return (2 if key in SCHEDULES else 1), 0, key == "learning_rate"


def _read_curves(
    pipeline: Pipeline, keys: set[str], store: Freshness
) -> dict[str, list[tuple[int, float]]]:
    curves = defaultdict(list)
    for point in read_metrics(store.folder(pipeline.weights.address).out / METRICS_FILE):
        if point.key in keys:
            curves[point.key].append((point.step, point.value))
    return curves


def _thinned(points: list[tuple[int, float]]) -> dict[str, list[Any]]:
    """Evenly spaced points, the first and last included. A value that is not finite is a gap."""
    *earlier, last = sorted(points)
    kept = [*earlier[:: 1 + len(points) // MOST_POINTS], last]
    return {
        "x": [step for step, _ in kept],
        "y": [float(f"{value:.5g}") if math.isfinite(value) else None for _, value in kept],
    }
