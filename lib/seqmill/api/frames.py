"""Results as pandas DataFrames. pandas is imported on first use, as no command needs it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.searches import Trial
from seqmill.engine.store.freshness import Freshness
from seqmill.errors import UserError
from seqmill.results.scores import fresh_scores
from seqmill.training.metrics import METRICS_FILE, read_metrics

if TYPE_CHECKING:
    from pandas import DataFrame

    from seqmill.results.compare.ranking import Comparison

NAMES = ("experiment", "variant")
TEST = ("seeds", "dev", "difference", "p_value", "corrected_p_value", "verdict", "overlap")


def _frame(rows: list[dict[str, Any]], columns: Sequence[str]) -> "DataFrame":
    """`columns` are there even without rows. Any further one keeps its values' own type, also where
    some rows lack it, so that a number of layers does not become a float."""
    import pandas as pd

    def typed(key: str) -> Any:
        values = [row.get(key) for row in rows]
        if any(isinstance(value, list) for value in values):  # As tuples, they can be grouped by.
            return pd.Series([tuple(v) if isinstance(v, list) else v for v in values], dtype=object)
        return pd.array(values)

    further = dict.fromkeys(key for row in rows for key in row if key not in columns)
    settings = pd.DataFrame({key: typed(key) for key in further}, index=range(len(rows)))
    return pd.concat([pd.DataFrame(rows, columns=columns), settings], axis=1)


def _names(pipeline: Pipeline) -> dict[str, str]:
    return dict(zip(NAMES, (pipeline.variant.experiment, pipeline.variant.name), strict=True))


def scores(pipelines: Iterable[Pipeline], store: Freshness) -> "DataFrame":
    rows = [
        _names(pipeline)
        | {"split": split, "metric": metric}
        | {key: score.get(key, float("nan")) for key in ("value", "low", "high")}
        | {"family": pipeline.variant.family.name, **pipeline.variant.typed_parameters}
        | {"corpus": pipeline.variant.corpus.name}
        for whole in pipelines
        for pipeline in whole.by_corpus()
        for split, metrics in fresh_scores(pipeline, store).items()
        for metric, score in metrics.items()
    ]
    return _frame(rows, (*NAMES, "corpus", "split", "metric", "value", "low", "high"))


def curves(pipelines: Iterable[Pipeline], store: Freshness) -> "DataFrame":
    rows = []
    for pipeline in (each for each in pipelines if each.variant.trains):
        address = pipeline.weights.address
        folder = (
            store.folder(address).out if store.is_fresh(address) else store.folder(address).work
        )
        rows += [
            _names(pipeline) | {"curve": key, "update": step, "value": value}
            for key, step, value, _ in read_metrics(folder / METRICS_FILE)
        ]
    return _frame(rows, (*NAMES, "curve", "update", "value"))


def outputs(pipelines: Sequence[Pipeline], split: str, store: Freshness) -> "DataFrame":
    from seqmill.results.compare.items import decoded_of, items_of
    from seqmill.scoring.decoded import read_outputs

    if len(pipelines) == 1 and pipelines[0].is_unfinished_trial:
        pipelines[0].check_has_model()
    rows = []
    for pipeline in (each for each in pipelines if not each.is_unfinished_trial):
        pipeline.job(f"decoded.{split}")  # It refuses a split that the corpus lacks.
        if split not in pipeline.decoded:
            raise UserError(f"`{pipeline.variant.name}` does not decode `{split}`")
        lines = read_outputs(decoded_of(pipeline, split, store))
        items = zip(items_of(pipeline, split, store), lines, strict=True)
        rows += [
            _names(pipeline) | {"id": getattr(item, "id", number), **item.shown(), "output": line}
            for number, (item, line) in enumerate(items, 1)
        ]
    return _frame(rows, (*NAMES, "id"))


def trials(reached: Iterable[Trial]) -> "DataFrame":
    rows = [
        {
            "trial": trial.number,
            "state": str(trial.state),
            "dev": trial.dev_scores[-1] if trial.cost is None and trial.dev_scores else trial.score,
            "epochs": len(trial.dev_scores),
            "updates": trial.outcome.updates if trial.outcome else 0,
            **(trial.values or {}),
        }
        for trial in reached
    ]
    return _frame(rows, ("trial", "state", "dev", "epochs", "updates"))


def comparisons(compared: Iterable["Comparison"]) -> "DataFrame":
    rows = [
        {"corpus": each.corpus, "split": each.split, "metric": each.metric, "system": row.name}
        | asdict(row.scores[each.metric])
        | {key: getattr(row, key) for key in TEST}
        | ({"bucket": bucket} if each.by else {})
        for each in compared
        for bucket, group in [(b.name, b.rows) for b in each.buckets] or [("", each.rows)]
        for row in group
    ]
    scored = ("corpus", "split", "metric", "system", "value", "low", "high", "spread")
    return _frame(rows, (*scored, *TEST))
