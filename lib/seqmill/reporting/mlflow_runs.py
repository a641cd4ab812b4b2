"""Bringing one variant's runs in MLflow up to date. Doing it twice changes nothing."""

import math
import platform
import re
import time
from collections.abc import Iterator
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, ViewType
from sqlalchemy import make_url

from seqmill.errors import check_format
from seqmill.families import RUNNABLE_FAMILIES
from seqmill.files.atomic import read_json
from seqmill.reporting.database import artifacts_folder
from seqmill.reporting.runs import RUN_FORMAT, Attempt, TrackedVariant, store_id
from seqmill.store.folder import SCORES_FILE
from seqmill.store.job import hash_of
from seqmill.training.metrics import read_metrics

# MLflow's limits.
METRICS_PER_CALL, PARAMETERS_PER_CALL, LONGEST_VALUE, LONGEST_KEY = 1000, 100, 6000, 250
STORE_TAG = "seqmill.store"


def _key(name: str) -> str:
    key = re.sub(r"[^\w./ -]", "_", name)
    return key if len(key) <= LONGEST_KEY else f"{key[: LONGEST_KEY - 9]}-{hash_of(name)[:8]}"


def _last_steps(run: Any) -> dict[str, int]:
    return {metric.key: metric.step for metric in run.data.to_proto().metrics}


def _requirement(variant: TrackedVariant) -> str:
    family = RUNNABLE_FAMILIES.get(variant.run["family"])
    extra = f"[{family.extra}]" if family and family.extra else ""
    return f"seqmill{extra}>={version('seqmill')}\n"


def _pyfunc_description(run_id: str, variant: TrackedVariant) -> dict[str, Any]:
    """Makes the model folder an MLflow model, which decodes as its run did."""
    flavor = {
        "loader_module": "seqmill.pyfunc",
        "python_version": platform.python_version(),
        "config": {"decode": variant.run["decode"]},
    }
    return {"run_id": run_id, "artifact_path": "model", "flavors": {"python_function": flavor}}


def _remove_local_copies(run: Any, place: str, result: Path) -> None:
    """MLflow's copies of results are read-only as they are, so it could not overwrite them."""
    if folder := _local_path(run.info.artifact_uri):
        for path in result.rglob("*"):
            if path.is_file():
                (folder / place / path.relative_to(result)).unlink(missing_ok=True)


def _local_path(uri: str) -> Path | None:
    address = urlparse(uri)
    return Path(unquote(address.path)) if address.scheme in ("", "file") else None


class MlflowRuns:
    def __init__(self, uri: str, results: Path) -> None:
        self._client, self._results = MlflowClient(uri), results.resolve()
        self._store_id, self._uri = store_id(results), uri

    def update(self, variant: TrackedVariant) -> None:
        experiment = self._experiment(variant.experiment)
        found = self._client.search_runs(
            [experiment], f"tags.`seqmill.variant` = '{variant.key}'", ViewType.ALL
        )
        runs = {run.data.tags["seqmill.attempt"]: run for run in found}
        for attempt in variant.attempts:
            run = runs.pop(attempt.id, None) or self._create(experiment, variant, attempt)
            check_format(int(run.data.tags["seqmill.format"]), RUN_FORMAT, "an MLflow run")
            if run.info.lifecycle_stage == "active":  # One that a user deleted stays deleted.
                self._fill(run, variant, attempt)
        if any(attempt.results for attempt in variant.attempts):
            # What a forced training has replaced. MLflow can still restore these.
            for run in runs.values():
                is_ours = not variant.run["uri"] or run.data.tags.get(STORE_TAG) == self._store_id
                if is_ours and run.info.lifecycle_stage == "active":
                    self._client.delete_run(run.info.run_id)

    def _experiment(self, name: str) -> str:
        experiment = self._client.get_experiment_by_name(name)
        if experiment and self._lies_in_another_store(experiment.artifact_location):
            name = f"{name} ({self._store_id[:8]})"  # A run's files go where its experiment's do.
            experiment = self._client.get_experiment_by_name(name)
        if experiment:
            if experiment.lifecycle_stage != "active":
                self._client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id
        root = self._artifacts_root()
        location = root and (root / re.sub(r"/|^\.+", "_", name)).as_uri()
        # Without this tag the UI opens on its pages for traces, not on the runs.
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return self._client.create_experiment(name, location, kind)

    def _artifacts_root(self) -> Path | None:
        """A server has a place for files. A database has none, so one is chosen beside it."""
        if self._uri.startswith(("http", "databricks")):
            return None
        database = make_url(self._uri).database if self._uri.startswith("sqlite") else None
        return artifacts_folder(Path(database).parent if database else self._results)

    def _lies_in_another_store(self, location: str) -> bool:
        folder, root = _local_path(location), self._artifacts_root()
        if not (folder and root and folder.parent.name == root.name):
            return False
        return folder.parent not in (root, artifacts_folder(self._results))

    def _create(self, experiment: str, variant: TrackedVariant, attempt: Attempt) -> Any:
        tags = {
            **{_key(key): value for key, value in variant.run["tags"].items()},
            "seqmill.format": str(RUN_FORMAT),
            "seqmill.variant": variant.key,
            "seqmill.attempt": attempt.id,
            STORE_TAG: self._store_id,
        }
        if (spec := variant.store.folder(variant.run["weights"]).last_spec()) and spec.commit:
            tags["mlflow.source.git.commit"] = spec.commit
        first = next(read_metrics(attempt.metrics), None)
        started = first and int(first.time * 1000)
        return self._client.create_run(experiment, started, tags, variant.run["name"])

    def _fill(self, run: Any, variant: TrackedVariant, attempt: Attempt) -> None:
        client, run_id = self._client, run.info.run_id
        parameters = (
            Param(_key(key), value[:LONGEST_VALUE])
            for key, value in variant.run["parameters"].items()
            if _key(key) not in run.data.params
        )
        while some := list(islice(parameters, PARAMETERS_PER_CALL)):
            client.log_batch(run_id, params=some)
        curves = self._new_points(run, attempt)
        while points := list(islice(curves, METRICS_PER_CALL)):
            client.log_batch(run_id, metrics=points)
        for role, folder in attempt.results.items():
            if role.startswith("scored/"):
                self._send_scores(run, role.removeprefix("scored/"), folder)
        if attempt.status == "RUNNING":
            client.update_run(run_id, attempt.status)
        elif attempt.status != run.info.status:
            ended = max((point.time for point in read_metrics(attempt.metrics)), default=None)
            client.set_terminated(run_id, attempt.status, ended and int(ended * 1000))
        for role, digest in attempt.digests.items():  # Last, as a large file may be refused.
            if run.data.tags.get(tag := _key(f"seqmill.digest.{role}")) != digest:
                place = "model" if role == "model" else f"outputs/{role.partition('/')[2]}"
                _remove_local_copies(run, place, attempt.results[role])
                client.log_artifacts(run_id, str(attempt.results[role]), place)
                if role == "model":
                    client.log_dict(run_id, _pyfunc_description(run_id, variant), "model/MLmodel")
                    client.log_text(run_id, _requirement(variant), "model/requirements.txt")
                client.set_tag(run_id, tag, digest)

    def _new_points(self, run: Any, attempt: Attempt) -> Iterator[Metric]:
        """Those after the last step that MLflow has of their key. Steps are sent in order."""
        last = _last_steps(run)
        for point in sorted(read_metrics(attempt.metrics), key=lambda point: point.step):
            key = _key(point.key)
            # MLflow would store infinity as the largest float, which flattens every curve.
            if point.step > last.get(key, -1) and math.isfinite(point.value):
                yield Metric(key, point.value, int(point.time * 1000), point.step)

    def _send_scores(self, run: Any, split: str, folder: Path) -> None:
        scores = []
        for metric, score in read_json(folder / SCORES_FILE).items():
            for part, suffix in (("value", ""), ("low", "_low"), ("high", "_high")):
                key = _key(f"{split}/{metric}{suffix}")
                if part in score and run.data.metrics.get(key) != score[part]:
                    # If the split has changed, its new score follows the old one.
                    step = _last_steps(run).get(key, -1) + 1
                    scores.append(Metric(key, score[part], int(time.time() * 1000), step))
        self._client.log_batch(run.info.run_id, metrics=scores)
