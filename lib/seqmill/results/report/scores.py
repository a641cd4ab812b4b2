"""The report's table of scores on one test set: a row for each system, with every metric."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from seqmill.results.compare import tables
from seqmill.results.compare.ranking import (
    BASELINE,
    NEEDS_SEEDS,
    TESTED,
    Comparison,
    compare_systems,
)
from seqmill.results.compare.systems import System, metrics_of, mixed_scorers_of
from seqmill.results.scores import shown_score, spelled, with_direction

MOST_ROWS = 100


@dataclass(frozen=True)
class ScoreTable:
    split: str
    ranked: list[System]
    """The baseline, and then all the others, the best on dev first."""
    dev_heading: str
    columns: list[dict[str, Any]]
    rows: list[dict[str, Any]]
    notes: list[str]
    signatures: list[str]


def by_scorer(systems: list[System], split: str, metric: str) -> list[list[System]]:
    """The groups whose scores can be compared. A system whose own seeds cannot is in none."""
    groups: list[list[System]] = []
    for system in systems:
        if mixed_scorers_of([system], split, metric):
            continue
        fitting = (each for each in groups if not mixed_scorers_of([*each, system], split, metric))
        if group := next(fitting, None):
            group.append(system)
        else:
            groups.append([system])
    return groups


def score_table(systems: list[System], split: str) -> ScoreTable:
    """The first system is the baseline."""
    baseline, by_name = systems[0], {system.name: system for system in systems}
    comparisons = []
    for metric in metrics_of(systems, split):
        having = [each for each in systems if metric in each.scored[split].runs]
        for alike in by_scorer(having, split, metric)[:1]:
            comparisons.append(compare_systems(alike, split, alike[0], metric))
    first, details = comparisons[0], baseline.scored[split].details
    rivals = [by_name[row.name] for row in first.rows if row.name != baseline.name]
    shown = {system.name for system in [baseline, *rivals][:MOST_ROWS]}
    overlaps, dev_overlaps = (
        dict(zip(by_name, tables.overlaps_of(systems, name), strict=False))
        for name in (split, "dev")
    )
    rows = [
        {
            "system": by_name[row.name],
            "seeds": tables.shown_seeds(row),
            "dev": tables.shown_dev(row, first),
            "settings": tables.shown_settings(row),
            "overlap": overlaps.get(row.name, ""),
            "dev_overlap": dev_overlaps.get(row.name, ""),
        }
        for row in first.rows
        if row.name in shown
    ]
    untested = [name for name in details if name not in baseline.scored[split].runs]
    columns = [
        *map(_tested_column, comparisons),
        *(_plain_column(name, systems, split) for name in untested if name != "overlap"),
    ]
    notes = tables.detailed_notes(first) + [
        f"For scale, {name}: {spelled(metric)} {shown_score(value, metric)}."
        for metric in (first.metric, *untested)
        for name, value in details[metric].get("baselines", {}).items()
    ]
    return ScoreTable(
        split,
        [baseline, *rivals],
        f"Dev {spelled(first.metric)}" if any(row["dev"] for row in rows) else "",
        columns,
        rows,
        notes,
        tables.signatures(comparisons),
    )


def _tested_column(comparison: Comparison) -> dict[str, Any]:
    rows, metric = comparison.rows, comparison.metric
    scores = [row.scores[metric] for row in rows]
    lowest = min(min(score.low, score.value) for score in scores)
    span = max(max(score.high, score.value) for score in scores) - lowest
    results = {}
    for row, score, cell in zip(rows, scores, tables.score_cells(rows, comparison), strict=True):
        points = (score.low, score.value, score.high) if span and len(rows) > 1 else ()
        results[row.name] = {
            "cell": cell,
            "verdict": "" if row.verdict == BASELINE else row.verdict,
            "difference": tables.shown_difference(row, metric),
            "p_value": tables.shown_p_value(row),
            "bar": [round(100 * (x - lowest) / span, 1) for x in points],  # Percent of the range.
        }
    verdicts = Counter(row.verdict for row in rows)
    words = {each: each for each in TESTED} | {NEEDS_SEEDS: "untested"}
    tally = ", ".join(f"{verdicts[each]} {word}" for each, word in words.items() if verdicts[each])
    heading = with_direction(metric, comparison.lower_is_better)
    return {"heading": heading, "results": results, "tally": tally}


def _plain_column(metric: str, systems: list[System], split: str) -> dict[str, Any]:
    """A metric that has no interval, and so no test. It is the first seed's."""
    scores = {each.name: each.scored[split].details.get(metric) for each in systems}
    results = {
        name: {"cell": tables.Cell(shown_score(score["value"], metric)), "verdict": "", "bar": []}
        for name, score in scores.items()
        if score
    }
    return {"heading": spelled(metric), "results": results, "tally": ""}
