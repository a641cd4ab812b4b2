"""The table of scores that ends a run."""

import os
import re
import shlex
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from seqmill.data.alterations import describe_alterations
from seqmill.engine.plan.config.variant import SEED
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.freshness import Freshness
from seqmill.results.scorers import mixed_scorers, scorer_of, way_of_scoring
from seqmill.results.scores import fresh_scores, overlap_note, shown_overlap, shown_score
from seqmill.results.terminal import line_width, print_table, say, table_width
from seqmill.tasks.registry import task_of


class _Row(NamedTuple):
    experiment: str
    corpus: str
    split: str
    scores: dict[str, dict[str, Any]]
    pipeline: Pipeline


def print_scores(pipelines: list[Pipeline], plan: Plan, store: Freshness, report: str) -> None:
    """One table for each task, such as speech recognition, whichever families it was done with.
    The systems on one test set stand together."""
    rows_by_task: dict[type, dict[str, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    for pipeline in (each for whole in pipelines for each in whole.by_corpus()):
        variant = pipeline.variant
        for split, scores in fresh_scores(pipeline, store).items():
            test_set = f"{split} {pipeline.job(f'parsed.{split}').hash}"
            row = _Row(variant.name, variant.corpus.name, split, scores, pipeline)
            rows_by_task[task_of(variant.family.task, variant.family.item)][test_set].append(row)
    if not rows_by_task:
        return
    for by_test_set in rows_by_task.values():
        tables, faults = _by_scorer(by_test_set.values(), store)
        for rows in tables:
            _print_task(rows)
        for fault in faults[:1]:
            say(fault)
    every_row = [row for tests in rows_by_task.values() for rows in tests.values() for row in rows]
    print("Brackets hold 95% intervals.")
    print(overlap_note(row.scores.get("overlap") for row in every_row))
    print(f"Outputs and models are in {plan.results / 'experiments'}")
    print(f"Is a difference real? See {plan.results / report}, or run: {_command()} compare")
    if _may_need_seeds(pipelines):
        print("A trained system gets a verdict only with several seeds: give it `seeds: 3`.")
    if plan.config.tracking.enabled:
        print(f"To compare the runs in MLflow: {plan.config.tracking.uri or _command() + ' ui'}")


def _by_scorer(
    test_sets: Iterable[list[_Row]], store: Freshness
) -> tuple[list[list[_Row]], list[str]]:
    """A row whose scorer differs from that of an earlier one goes into another table. Also returns
    the reasons."""
    tables: dict[int, list[_Row]] = defaultdict(list)
    faults = []
    for rows in test_sets:
        # By table, the first row of each family and settings: a large sweep has few of them.
        firsts: dict[int, dict[str, _Row]] = defaultdict(dict)
        for row in rows:
            number = 0
            while fault := _other_scorer(firsts[number].values(), row, store):
                faults.append(fault)
                number += 1
            firsts[number].setdefault(str(row.pipeline.scored[row.split].settings), row)
            tables[number].append(row)
    return list(tables.values()), faults


def _other_scorer(earlier: Iterable[_Row], row: _Row, store: Freshness) -> str | None:
    """Rows with other settings may share a table, as those are the user's choice."""
    for first in earlier:
        for metric in (name for name in first.scores if name in row.scores and name != "overlap"):
            scorers = [
                (each.experiment, scorer_of(each.pipeline.variant, metric, each.scores[metric]))
                for each in (first, row)
            ]
            ways = (way_of_scoring(each.pipeline, row.split, store) for each in (first, row))
            if (fault := mixed_scorers(metric, scorers)) and len(set(ways)) == 1:
                return fault
    return None


def _may_need_seeds(pipelines: list[Pipeline]) -> bool:
    """Whether a training with one seed has another variant on its corpus to be compared with."""
    variants = [pipeline.variant for pipeline in pipelines]
    on_corpus = Counter(variant.corpus.name for variant in variants)
    return any(
        each.trains and each.settings.train.epochs and SEED not in each.swept
        for each in variants
        if on_corpus[each.corpus.name] > 1 and not each.origin and not each.sampled
    )


def _print_task(rows: list[_Row]) -> None:
    """If the table is too wide, only the first metric keeps its interval, and a heading such as
    `root_accuracy` takes two lines."""
    has_one_corpus = len({row.corpus for row in rows}) == 1
    splits = [row.split if has_one_corpus else f"{row.corpus}.{row.split}" for row in rows]
    for all_intervals in (True, False):
        cells = [_cells(row.scores, all_intervals) for row in rows]
        columns = list(dict.fromkeys(column for each in cells for column in each))
        columns.sort(key=lambda column: column == "overlap")
        names = columns if all_intervals else [re.sub("_(?=[^_]*$)", "_\n", c) for c in columns]
        header = ["experiment", "split", *names]
        lines = [
            [row.experiment, split, *(each.get(column, "") for column in columns)]
            for row, split, each in zip(rows, splits, cells, strict=True)
        ]
        if table_width(header, lines) <= line_width():
            break
    print_table(
        header,
        lines,
        [True, True, *[False] * len(columns)],
        notes=_baselines(rows, splits) + _alterations(rows, splits),
    )


def _baselines(rows: list[_Row], splits: list[str]) -> list[str]:
    """What trivial systems score on the first metric, such as a copy of the source."""
    values: dict[str, list[str]] = defaultdict(list)
    for row, split in zip(rows, splits, strict=True):
        metric, score = next(iter(row.scores.items()))
        for name, value in score.get("baselines", {}).items():
            values[f"{metric} of {name}"].append(f"{shown_score(value, metric)} on {split}")
    return [f"{name}: {', '.join(dict.fromkeys(each))}" for name, each in values.items()]


def _alterations(rows: list[_Row], splits: list[str]) -> list[str]:
    return [
        f"{row.experiment} on {split}: {describe_alterations(altered)}"
        for row, split in zip(rows, splits, strict=True)
        if (altered := next(iter(row.scores.values())).get("altered"))
    ]


def _cells(scores: dict[str, dict[str, Any]], all_intervals: bool) -> dict[str, str]:
    """The metrics that have an interval, and the overlap."""
    cells: dict[str, str] = {}
    for metric, score in scores.items():
        if "low" in score:
            value, low, high = (shown_score(score[key], metric) for key in ("value", "low", "high"))
            cells[metric] = f"{value} [{low}, {high}]" if all_intervals or not cells else value
    return {**cells, "overlap": shown_overlap(scores.get("overlap"))}


def _command() -> str:
    """`seqmill` as this shell can call it, which may not have the environment activated."""
    script = Path(sys.executable).with_name("seqmill")
    command = "seqmill" if shutil.which("seqmill") else shlex.quote(os.path.relpath(script))
    results = os.environ.get("SEQMILL_RESULTS")
    return f"SEQMILL_RESULTS={shlex.quote(results)} {command}" if results else command
