"""The default tracking store: an SQLite file and a folder of artifacts, among the results."""

import sqlite3
from contextlib import closing
from pathlib import Path

from seqmill.errors import UserError
from seqmill.files.atomic import read_json, replacing, write_json
from seqmill.reporting.runs import DATABASE

MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default one call to a dead server blocks for minutes. The next sync is the retry.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def database_uri(results: Path, name: str = DATABASE) -> str:
    from sqlalchemy import URL, make_url  # Its versions differ in which characters they escape.

    path = str(results.resolve() / name)
    uri = URL.create("sqlite", database=path).render_as_string()
    if make_url(uri).database != path:
        raise UserError(f"MLflow cannot open {path}. Set SEQMILL_RESULTS to a path without `?`.")
    return uri


def artifacts_folder(results: Path) -> Path:
    return results.resolve() / "mlflow-artifacts"


def create_database(results: Path) -> None:
    """Whole or not at all: MLflow cannot open a file whose set-up was interrupted. Left to
    itself it would also put the working directory into an SQL statement, without escaping it."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing(results / DATABASE) as draft:
        uri = database_uri(results, draft.name)
        SqlAlchemyStore(uri, artifacts_folder(results).as_uri()).engine.dispose()


def follow_move(results: Path) -> None:
    """MLflow stores absolute paths. If the results have moved, point them at the new place."""
    note = results / "tracking" / "artifacts.json"
    before, now = read_json(note), artifacts_folder(results).as_uri()
    if before not in (None, now) and (results / DATABASE).exists():
        with closing(sqlite3.connect(results / DATABASE, timeout=60)) as database, database:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                database.execute(change, (before, now))
    write_json(note, now)
