"""The table of scores that ends a run."""

import os
import shlex
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from seqmill.plan.pipeline import Pipeline
from seqmill.plan.plan import Plan
from seqmill.reporting.scores import fresh_scores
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
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    for rows in rows_by_family.values():
        columns = list(dict.fromkeys(column for row in rows for column in row))
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for index, column in enumerate(columns):
            table.add_column(
                Text(column), justify="left" if index < 2 else "right", overflow="fold"
            )
        for row in rows:
            table.add_row(*(Text(row.get(column, "")) for column in columns))
        console.print(table)
    print("Brackets hold 95% intervals. `overlap` is the share of a split that train also holds.")
    print(f"Outputs and models are in {plan.results / 'experiments'}")
    if plan.config.tracking.enabled:
        print(f"To compare the runs in MLflow: {plan.config.tracking.uri or _command() + ' ui'}")


def _cells(scores: dict[str, dict[str, Any]]) -> dict[str, str]:
    """The metrics that have an interval, the first one's baselines, and the overlap."""
    cells: dict[str, str] = {}
    for metric, score in scores.items():
        if "low" in score:
            is_first, form = not cells, f".{score.get('decimals', 1)}f"
            cells[metric] = (
                f"{score['value']:{form}} [{score['low']:{form}}, {score['high']:{form}}]"
            )
            if is_first:
                for name, value in score.get("baselines", {}).items():
                    cells[f"{metric} of\n{name}"] = f"{value:{form}}"
    return {**cells, "overlap": f"{scores['overlap']['value']:.1f}%"}


def _command() -> str:
    """`seqmill` as this shell can call it, which may not have the environment activated."""
    script = Path(sys.executable).with_name("seqmill")
    command = "seqmill" if shutil.which("seqmill") else shlex.quote(os.path.relpath(script))
    results = os.environ.get("SEQMILL_RESULTS")
    return f"SEQMILL_RESULTS={shlex.quote(results)} {command}" if results else command
