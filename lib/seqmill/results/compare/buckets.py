"""Scores on subsets of a test set, for `seqmill compare --by`."""

from dataclasses import replace
from functools import cache

import numpy as np

from seqmill.engine.store.freshness import Freshness
from seqmill.errors import UserError
from seqmill.results.compare.grouping import group_items
from seqmill.results.compare.items import items_of, statistics_of
from seqmill.results.compare.ranking import (
    Bucket,
    Comparison,
    give_verdicts,
    record_tests,
    score_of,
)
from seqmill.results.compare.systems import System
from seqmill.scoring.bootstrap import ItemStatistics
from seqmill.scoring.significance import Runs


def with_buckets(comparisons: list[Comparison], by: str, store: Freshness) -> list[Comparison]:
    score_once = cache(lambda system, split: statistics_of(system, split, store))
    divided = []
    for comparison in comparisons:
        split, metric = comparison.split, comparison.metric
        pipeline = next(each.pipelines[0] for each in comparison.systems if each.pipelines)
        items = list(items_of(pipeline, split, store))
        title, members = group_items(by, items, split)
        seeds = {system: score_once(system, split) for system in comparison.systems}
        if any(metric not in seed for each in seeds.values() for seed in each):
            raise UserError(
                f"`--by` needs a metric that is computed item by item, and `{metric}` is not"
            )
        statistics = {system: [seed[metric] for seed in each] for system, each in seeds.items()}
        masks = ((name, np.bincount(at, minlength=len(items)) > 0) for name, at in members.items())
        found = (_bucket(name, mask, statistics, comparison) for name, mask in masks)
        buckets = list(filter(None, found))
        give_verdicts([row for each in buckets for row in each.rows], comparison.lower_is_better)
        divided.append(replace(comparison, by=title, buckets=buckets))
    return divided


def _bucket(
    name: str,
    is_chosen: np.ndarray,
    statistics: dict[System, list[ItemStatistics]],
    comparison: Comparison,
) -> Bucket | None:
    """None if the metric scores none of these items, as binary accuracy skips neutral ones."""
    baseline, metric = comparison.systems[0], comparison.metric
    if not (items := len(statistics[baseline][0].subset(is_chosen).rows)):
        return None
    overall = {row.name: row for row in comparison.rows}
    subsets = {
        system: [seed.subset(is_chosen) for seed in seeds] for system, seeds in statistics.items()
    }
    runs, rows = {}, {}
    for system, seeds in subsets.items():
        scores = [seed.with_interval() for seed in seeds]
        values, resamples = ([each[key] for each in scores] for key in ("value", "resamples"))
        runs[system] = Runs(np.array(values), np.array(resamples))
        score = score_of(runs[system], metric, items)
        rows[system] = replace(overall[system.name], scores={metric: score}, dev=None)
    record_tests(rows, runs, comparison.pairings, items)
    for system, row in rows.items():
        if row.p_value is not None:
            row.p_value = max(row.p_value, _lowest_p_value(subsets[system], subsets[baseline]))
    return Bucket(name, items, list(rows.values()))


def _lowest_p_value(system: list[ItemStatistics], baseline: list[ItemStatistics]) -> float:
    """The p of a two-sided sign test in which one system wins every item on which the two differ.

    So few items cannot prove more. The bootstrap alone would give p = 0 to a bucket of two items
    with the same difference, because all its resamples agree.
    """
    by_item = zip(*(seed.rows.tolist() for seed in (*system, *baseline)), strict=True)
    differing = sum(any(row != rows[0] for row in rows) for rows in by_item)
    return min(1.0, 2 * 0.5**differing)
