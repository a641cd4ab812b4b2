"""`results/experiments/` and `summary.tsv`: the fresh results of a config, under their names."""

import os
from contextlib import suppress
from pathlib import Path

from seqmill.files.atomic import link, read_json, write_json, write_text
from seqmill.files.tsv import tsv
from seqmill.plan.pipeline import Pipeline
from seqmill.plan.plan import Plan
from seqmill.reporting.scores import Scores, fresh_scores
from seqmill.store.folder import RESAMPLES_FILE, SCORES_FILE
from seqmill.store.freshness import Freshness
from seqmill.store.job import hash_of
from seqmill.store.locks import locked

SCORES_FORMAT = 1
SUMMARY_FILE = "summary.tsv"


def link_results(plan: Plan, store: Freshness, *, claim: bool) -> bool:
    """Names that this config does not have are left alone, and so are the user's own files.

    A command claims its names when it starts. When it ends, perhaps days later, it leaves alone
    those that another command has since given other settings. Returns whether the summary is
    this config's.
    """
    root, claims_file = plan.results / "experiments", plan.results / "store" / "names.json"
    scores = {name: fresh_scores(pipeline, store) for name, pipeline in plan.pipelines.items()}
    meanings = {name: _meaning(plan.of_targets([name])) for name in plan.config.experiments}
    meanings[SUMMARY_FILE + "/"] = hash_of(meanings)  # No experiment's name has a slash.
    with locked(plan.results / "store" / "names.lock"):
        claims = read_json(claims_file) or {}
        if claim:
            write_json(claims_file, claims := claims | meanings)
        mine = {name for name, meaning in meanings.items() if claims.get(name) == meaning}
        for experiment in mine & plan.config.experiments.keys():
            wanted: set[Path] = set()
            for pipeline in plan.of_targets([experiment]):
                name = pipeline.variant.name
                wanted |= _link_variant(root / name, _targets(pipeline, store), scores[name])
            _remove_others(root / experiment, wanted)
        if has_summary := SUMMARY_FILE + "/" in mine:
            write_text(plan.results / SUMMARY_FILE, _summary(scores))
    return has_summary


def _meaning(variants: list[Pipeline]) -> str:
    return hash_of({each.variant.name: [job.hash for job in each.results] for each in variants})


def _link_variant(folder: Path, targets: dict[str, Path], scores: Scores) -> set[Path]:
    """The paths that it writes."""
    for name, target in targets.items():
        link(folder / name, os.path.relpath(target, folder))
    if scores:
        write_json(folder / SCORES_FILE, {"format": SCORES_FORMAT, "splits": scores})
    return {folder / name for name in (*targets, *([SCORES_FILE] if scores else []))}


def _targets(pipeline: Pipeline, store: Freshness) -> dict[str, Path]:
    targets = {}
    if store.is_fresh(pipeline.model.address):
        targets["model"] = store.folder(pipeline.model.address).out
        targets["train.log"] = store.folder(pipeline.weights.address).log
    for split, job in (*pipeline.decoded.items(), *pipeline.scored.items()):
        if store.is_fresh(job.address) and (record := store.record(job.address)):
            for name in record.wrote.keys() - {SCORES_FILE, RESAMPLES_FILE}:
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


def remove_dead_links(results: Path) -> None:
    """Those into jobs that were deleted, and the scores beside them."""
    for link_path in list((results / "experiments").glob("**/*")):
        if link_path.is_symlink() and not link_path.exists():
            folder = link_path.parent
            alive = {path for path in folder.iterdir() if path.is_symlink() and path.exists()}
            _remove_others(folder, alive)
            with suppress(OSError):
                folder.parent.rmdir()


def _summary(scores: dict[str, Scores]) -> str:
    rows = [("experiment", "split", "metric", "value", "low", "high")]
    for name, splits in scores.items():
        for split, metrics in splits.items():
            for metric, score in metrics.items():
                value, low, high = (
                    f"{score[key]:.4f}" if key in score else "" for key in ("value", "low", "high")
                )
                rows.append((name, split, metric, value, low, high))
    return tsv(rows)
