"""`results/experiments/` and `summary.tsv`: the fresh results of a config, under their names."""

import os
from contextlib import suppress
from pathlib import Path

from seqmill.files.atomic import link, write_json, write_text
from seqmill.plan.pipeline import Pipeline
from seqmill.plan.plan import Plan
from seqmill.reporting.scores import Scores, fresh_scores
from seqmill.store.folder import SCORES_FILE
from seqmill.store.freshness import Freshness
from seqmill.store.locks import locked

SCORES_FORMAT = 1


def link_results(plan: Plan, store: Freshness) -> None:
    """Names that this config does not have are left alone, and so are the user's own files."""
    root = plan.results / "experiments"
    scores = {name: fresh_scores(pipeline, store) for name, pipeline in plan.pipelines.items()}
    with locked(plan.results / "store" / "links.lock"):
        wanted = set()
        for name, pipeline in plan.pipelines.items():
            for link_name, target in _targets(pipeline, store).items():
                link(root / name / link_name, os.path.relpath(target, root / name))
                wanted.add(root / name / link_name)
            if scores[name]:
                described = {"format": SCORES_FORMAT, "splits": scores[name]}
                write_json(root / name / SCORES_FILE, described)
                wanted.add(root / name / SCORES_FILE)
        for experiment in plan.config.experiments:
            _remove_others(root / experiment, wanted)
        write_text(plan.results / "summary.tsv", _summary(scores))


def _targets(pipeline: Pipeline, store: Freshness) -> dict[str, Path]:
    targets = {}
    if store.is_fresh(pipeline.model.address):
        targets["model"] = store.folder(pipeline.model.address).out
        targets["train.log"] = store.folder(pipeline.weights.address).log
    for split, job in (*pipeline.decoded.items(), *pipeline.scored.items()):
        if store.is_fresh(job.address) and (record := store.record(job.address)):
            for name in record.wrote.keys() - {SCORES_FILE}:
                targets[f"{split}.{name}"] = store.folder(job.address).out / name
    return targets


def _remove_others(folder: Path, wanted: set[Path]) -> None:
    for path in folder.glob("*"):
        if path.is_symlink():
            if path not in wanted and "store" in path.readlink().parts:
                path.unlink()
        elif path.is_dir() and "=" in path.name:
            _remove_others(path, wanted)
        elif path.name == SCORES_FILE and path not in wanted:
            path.unlink()
    with suppress(OSError):
        folder.rmdir()


def _summary(scores: dict[str, Scores]) -> str:
    rows = [("experiment", "split", "metric", "value", "low", "high")]
    for name, splits in scores.items():
        for split, metrics in splits.items():
            for metric, score in metrics.items():
                value, low, high = (
                    f"{score[key]:.4f}" if key in score else "" for key in ("value", "low", "high")
                )
                rows.append((name, split, metric, value, low, high))
    return "".join("\t".join(row) + "\n" for row in rows)
