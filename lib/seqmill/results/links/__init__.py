"""`results/experiments/`, `results/steps/` and `summary.tsv`: a config's fresh results, by name."""

import os
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from seqmill.engine.plan.config.variant import BEST
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.folder import SCORES_FILE
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job
from seqmill.files.atomic import link, write_json, write_text
from seqmill.files.tsv import tsv
from seqmill.results.links.model_folders import model_view
from seqmill.results.links.names import SUMMARY, Names
from seqmill.results.scores import Scores, fresh_scores
from seqmill.results.terminal import say

SCORES_FORMAT = 1


class Links:
    """Keeps the links in `results/experiments/` and `results/steps/` up to date for one config. The
    names of other configs, and the user's own files, are left alone."""

    def __init__(self, plan: Plan, names: Names) -> None:
        self._plan, self._results, self._names = plan, plan.results, names

    @cached_property
    def _pipelines_of_job(self) -> dict[str, list[Pipeline]]:
        """The variants that have each job among their results, by its address."""
        found = defaultdict(list)
        for pipeline in self._plan.pipelines.values():
            for job in pipeline.results:
                found[job.address].append(pipeline)
        return found

    def update(self, store: Freshness) -> bool:
        """Update all links, and return whether `summary.tsv` belongs to this config."""
        plan = self._plan
        scores = {name: fresh_scores(pipeline, store) for name, pipeline in plan.pipelines.items()}
        with self._names.lock():
            claimed = self._names.still_claimed()
            for experiment in claimed & plan.config.experiments.keys():
                wanted: set[Path] = set()
                for pipeline in plan.of_targets([experiment]):
                    wanted |= self._link_variant(pipeline, store, scores[pipeline.variant.name])
                for name in (self._names.place_of(experiment), self._names.beside(experiment)):
                    _remove_others(self._results / "experiments" / name, wanted)
            self._link_steps(claimed, store)
            if has_summary := SUMMARY in claimed:
                write_text(self._results / self._names.file_name("summary.tsv"), _summary(scores))
        return has_summary

    def update_after(self, job: Job, store: Freshness) -> None:
        """Update only the links that depend on a job which has just finished."""
        if job.step != "step" and job.address not in self._pipelines_of_job:
            return
        with self._names.lock():
            claimed = self._names.still_claimed()
            self._link_steps(claimed, store)
            for pipeline in self._pipelines_of_job.get(job.address, ()):
                if pipeline.variant.experiment in claimed:
                    wanted = self._link_variant(pipeline, store, fresh_scores(pipeline, store))
                    for name in pipeline.names:
                        _remove_others(self._folder_of(name), wanted, deep=False)

    def _folder_of(self, name: str) -> Path:
        return self._results / "experiments" / self._names.place_of(name)

    def _link_variant(self, pipeline: Pipeline, store: Freshness, scores: Scores) -> set[Path]:
        """Link one variant's results, and return the paths written."""
        targets, written = link_targets(pipeline, store), set()
        if targets.pop("model", None) and (view := model_view(pipeline, store)):
            targets["model"] = view
        for folder in map(self._folder_of, pipeline.names[::-1]):
            if _is_real_folder(folder / "model"):
                self._move_aside(folder)
            for name, target in targets.items():
                link(folder / name, os.path.relpath(target, folder))
            if scores:
                write_json(folder / SCORES_FILE, {"format": SCORES_FORMAT, "splits": scores})
            written |= {folder / name for name in (*targets, *([SCORES_FILE] if scores else []))}
        return written

    def _link_steps(self, claimed: set[str], store: Freshness) -> None:
        for name in self._plan.config.steps:
            job = self._plan.steps.get(name)
            path = self._results / self._names.place_of(f"steps/{name}")
            if f"steps/{name}" not in claimed:
                continue
            if _is_real_folder(path):
                self._move_aside(path)
            if job and store.is_fresh(job.address):
                link(path, os.path.relpath(store.folder(job.address).out, path.parent))
            else:
                path.unlink(missing_ok=True)

    def _move_aside(self, folder: Path) -> None:
        """Move away real files that stand where links belong, as after `cp -rL`. They would go
        stale."""
        place = self._results / "copied" / folder.relative_to(self._results)
        names = (place.with_name(f"{place.name}-{number}") for number in count(2))
        place = next(name for name in names if not name.exists()) if place.exists() else place
        place.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(place)
        say(f"{folder} held copies instead of links. It was moved to {place}.")


def link_targets(pipeline: Pipeline, store: Freshness) -> dict[str, Path]:
    """Where each link of a variant must point, by its name."""
    targets: dict[str, Path] = {}
    for job, results in pipeline.result_of.items():
        if store.is_fresh(job.address) and (record := store.record(job.address)):
            for step, split in results:
                targets |= step.links(store.folder(job.address), record, split)
    return targets


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove_others(folder: Path, wanted: set[Path], *, deep: bool = True) -> None:
    """Remove outdated links. With `deep`, also those of the variants below the folder."""
    for path in folder.glob("*"):
        if path.is_symlink():
            if path not in wanted and "store" in path.readlink().parts:
                path.unlink()
        elif deep and path.is_dir() and ("=" in path.name or path.name == BEST):
            _remove_others(path, wanted)
        elif path.name == SCORES_FILE and path not in wanted:
            path.unlink()
    with suppress(OSError):
        folder.rmdir()


def remove_dead_links(results: Path) -> None:
    """Remove the links into deleted jobs, and the scores beside them."""
    for link_path in results.glob("steps/*"):
        if link_path.is_symlink() and not link_path.exists():
            link_path.unlink()
    for link_path in list((results / "experiments").glob("**/*")):
        if link_path.is_symlink() and not link_path.exists():
            folder = link_path.parent
            alive = {path for path in folder.iterdir() if path.is_symlink() and path.exists()}
            _remove_others(folder, alive, deep=False)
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
