"""A system's outputs and scores item by item, from the store or from another toolkit's file."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from seqmill.data.corpora.splits import ParsedSplit
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.steps.score import score_split
from seqmill.engine.store.folder import ITEM_SCORES_FILE
from seqmill.engine.store.freshness import Freshness
from seqmill.errors import UserError
from seqmill.files.atomic import write_text
from seqmill.results.compare.systems import OutsideOutput, Scored, System
from seqmill.results.scorers import mixed_scorers, scorer_of, scoring_job
from seqmill.scoring.bootstrap import ItemStatistics, statistics_behind, take_resamples
from seqmill.scoring.decoded import read_outputs
from seqmill.scoring.item_scores import read_item_scores, rounded_item_scores
from seqmill.scoring.transcripts import outputs_in_order
from seqmill.tasks.task import Scores

SPLIT_PLACEHOLDER = "{split}"


def items_of(pipeline: Pipeline, split: str, store: Freshness) -> ParsedSplit[Any]:
    parsed = pipeline.job(f"parsed.{split}").address
    if not store.is_fresh(parsed):
        raise UserError(
            f"the references of `{split}` were purged. Rebuild them with `snakemake "
            f"{pipeline.variant.experiment} -R score`."
        )
    return ParsedSplit(store.folder(parsed).out, pipeline.variant.family.item)


def outputs_of(system: System, split: str, store: Freshness) -> list[str]:
    """One line for each item, from the system's first seed."""
    if split in system.outside:
        return system.outside[split].lines
    return read_outputs(decoded_of(system.pipelines[0], split, store))


def statistics_of(system: System, split: str, store: Freshness) -> list[dict[str, ItemStatistics]]:
    """For each seed, by metric. This scores the outputs again, and takes as long as that did. The
    scorer must be the one that made the stored scores, as tables give their signature."""
    if split in system.outside:
        return [system.outside[split].statistics]
    seeds = []
    for pipeline in system.pipelines:
        scores, statistics = _score_again(pipeline, split, store)
        for metric, stored in system.scored[split].scorers.items():
            now = scorer_of(pipeline.variant, metric, scores[metric])
            if fault := mixed_scorers(metric, [(system.name, stored[0]), ("--by", now)]):
                raise UserError(fault)
        seeds.append(statistics)
    return seeds


def stored_item_scores(system: System, split: str, store: Freshness) -> Path | None:
    """None for results that seqmill 0.1.0 scored."""
    path = store.folder(system.pipelines[0].scored[split].address).out / ITEM_SCORES_FILE
    return path if path.is_file() else None


def item_scores_of(system: System, split: str, store: Freshness) -> dict[str, np.ndarray]:
    """By metric, the score of each item for the system's first seed."""
    if split in system.outside:
        statistics = system.outside[split].statistics
    elif path := stored_item_scores(system, split, store):
        return read_item_scores(path)
    else:
        _, statistics = _score_again(system.pipelines[0], split, store)
    return {metric: np.array(rounded_item_scores(each)) for metric, each in statistics.items()}


def decoded_of(pipeline: Pipeline, split: str, store: Freshness) -> Path:
    decoded = pipeline.decoded[split].address
    if not store.is_fresh(decoded):
        raise UserError(
            f"the outputs of `{pipeline.variant.name}` for `{split}` are missing or damaged. "
            f"`snakemake {pipeline.variant.experiment}` makes them again."
        )
    return store.folder(decoded).out


def _score_again(
    pipeline: Pipeline, split: str, store: Freshness
) -> tuple[Scores, dict[str, ItemStatistics]]:
    items, decoded = items_of(pipeline, split, store), decoded_of(pipeline, split, store)
    logging.disable(logging.WARNING)  # The scoring job has already given them.
    try:
        with TemporaryDirectory() as scratch:
            scores = score_split(scoring_job(pipeline, split, store), items, decoded, Path(scratch))
    finally:
        logging.disable(logging.NOTSET)
    return scores, statistics_behind(take_resamples(scores), len(items))


def path_for_split(pattern: str, split: str) -> Path:
    return Path(pattern.replace(SPLIT_PLACEHOLDER, split))


def score_outside(system: System, like: System, split: str, store: Freshness) -> None:
    """Score the file that `system` is named after by the settings of `like`, and add the result
    to `system`. The file has one line per item: in order, or each after its item's id."""
    path, job = path_for_split(system.name, split), scoring_job(like.pipelines[0], split, store)
    if not job.family.task.scores_lines:
        raise UserError(
            f"{job.family.task.name} is not scored by its lines of output, so {path} cannot be "
            f"compared with `{like.name}`"
        )
    items = items_of(like.pipelines[0], split, store)
    lines = outputs_in_order(path, [getattr(item, "id", None) for item in items], split)
    with TemporaryDirectory() as scratch:
        write_text(Path(scratch, "hyp"), "".join(line + "\n" for line in lines))
        scores = score_split(job, items, Path(scratch), Path(scratch))
    resamples, test_set = take_resamples(scores), like.scored[split].test_set
    variant = like.pipelines[0].variant
    system.scored[split] = Scored.of([(scores, resamples)], test_set, len(items), variant)
    system.outside[split] = OutsideOutput(lines, statistics_behind(resamples, len(items)))
