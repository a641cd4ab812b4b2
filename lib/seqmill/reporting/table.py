"""The table of scores that ends a run."""

import os
import shlex
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from seqmill.plan.pipeline import Pipeline
from seqmill.plan.plan import Plan
from seqmill.reporting.report import REPORT_FILE
from seqmill.reporting.scores import decimals, fresh_scores
from seqmill.reporting.terminal import print_table
from seqmill.store.freshness import Freshness


def print_scores(pipelines: list[Pipeline], plan: Plan, store: Freshness) -> None:
    """One table per family, as each has its own metrics."""
    rows_by_family = defaultdict(list)
    for pipeline in pipelines:
        for split, scores in fresh_scores(pipeline, store).items():
            row = {"experiment": pipeline.variant.name, "split": split, **_cells(scores)}
            rows_by_family[pipeline.variant.family.name].append(row)
    if not rows_by_family:
        return
    for rows in rows_by_family.values():
        columns = list(dict.fromkeys(column for row in rows for column in row))
        cells = [[row.get(column, "") for column in columns] for row in rows]
        print_table(columns, cells, [index < 2 for index in range(len(columns))])
    print("Brackets hold 95% intervals. `overlap` is the share of a split that train also holds.")
    print(f"Outputs and models are in {plan.results / 'experiments'}")
    print(f"Is a difference real? See {plan.results / REPORT_FILE}, or run: {_command()} compare")
    if plan.config.tracking.enabled:
        print(f"To compare the runs in MLflow: {plan.config.tracking.uri or _command() + ' ui'}")


def _cells(scores: dict[str, dict[str, Any]]) -> dict[str, str]:
    """The metrics that have an interval, the first one's baselines, and the overlap."""
    cells: dict[str, str] = {}
    for metric, score in scores.items():
        if "low" in score:
            is_first, digits = not cells, decimals(metric)
            value, low, high = (f"{score[key]:.{digits}f}" for key in ("value", "low", "high"))
            cells[metric] = f"{value} [{low}, {high}]"
            if is_first:
                for name, baseline in score.get("baselines", {}).items():
                    cells[f"{metric} of\n{name}"] = f"{baseline:.{digits}f}"
    overlap = scores.get("overlap")  # A model folder comes without its training data.
    return {**cells, "overlap": f"{overlap['value']:.1f}%" if overlap else ""}


def _command() -> str:
    """`seqmill` as this shell can call it, which may not have the environment activated."""
    script = Path(sys.executable).with_name("seqmill")
    command = "seqmill" if shutil.which("seqmill") else shlex.quote(os.path.relpath(script))
    results = os.environ.get("SEQMILL_RESULTS")
    return f"SEQMILL_RESULTS={shlex.quote(results)} {command}" if results else command
