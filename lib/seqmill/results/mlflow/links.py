"""Addresses of pages in MLflow's UI, worked out from `mlflow.db` without importing MLflow."""

import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from seqmill.results.mlflow.database import query

RUNS_COMPARED = 20
"""The page of a comparison has a column for each run, and is of no use with many more."""

_RUNS = """
SELECT params.value, runs.name, runs.run_uuid, runs.experiment_id
FROM runs LEFT JOIN params ON params.run_uuid = runs.run_uuid AND params.key = 'corpus'
WHERE runs.lifecycle_stage = 'active' AND runs.status = 'FINISHED' AND EXISTS (
    SELECT 1 FROM tags
    WHERE tags.run_uuid = runs.run_uuid AND tags.key LIKE 'seqmill.digest.decoded/%'
)
ORDER BY runs.start_time, runs.rowid
"""
_METRICS = """
SELECT DISTINCT runs.experiment_id, latest_metrics.key
FROM runs LEFT JOIN latest_metrics USING (run_uuid) WHERE runs.lifecycle_stage = 'active'
"""


class Run(NamedTuple):
    name: str
    id: str
    experiment_id: str


def runs_by_corpus(results: Path) -> dict[str, list[Run]]:
    """The runs that are worth comparing: for each corpus, the newest finished run of each name
    that has outputs. One run without them would leave the comparison no common output to show."""
    newest: dict[str, dict[str, Run]] = defaultdict(dict)
    for corpus, name, run_id, experiment_id in query(results, _RUNS):
        newest[corpus or ""].pop(name, None)
        newest[corpus or ""][name] = Run(name, run_id, str(experiment_id))
    return {corpus: list(runs.values())[-RUNS_COMPARED:] for corpus, runs in newest.items()}


def scores_by_experiment(results: Path) -> dict[str, list[str]]:
    """For each MLflow experiment that has runs, the keys of its scores, such as `test/bleu`."""
    metrics = defaultdict(set)
    for experiment_id, key in query(results, _METRICS):
        metrics[str(experiment_id)].add(key)
    return {  # A score has an interval, and a curve has none.
        experiment_id: sorted(key for key in keys if f"{key}_low" in keys)
        for experiment_id, keys in sorted(metrics.items())
    }


def runs_page(experiments: list[str]) -> str:
    """The table of all runs in the MLflow experiments with these ids."""
    if len(experiments) > 1:
        return f"#/compare-experiments/s?experiments={_as_query(experiments)}"
    return f"#/experiments/{experiments[0]}/runs" if experiments else "#/experiments"


def comparison_page(runs: list[Run]) -> str:
    ids = _as_query([run.id for run in runs])
    experiments = _as_query(sorted({run.experiment_id for run in runs}))
    return f"#/compare-runs?runs={ids}&experiments={experiments}"


def _as_query(ids: list[str]) -> str:
    return quote(json.dumps(ids, separators=(",", ":")))
