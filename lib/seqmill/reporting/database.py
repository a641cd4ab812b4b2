"""The default tracking store: an SQLite file and a folder of artifacts, among the results."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from seqmill.files.atomic import read_json, write_json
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


def database_uri(results: Path) -> str:
    return "sqlite:///" + quote(str(results.resolve() / DATABASE))


def artifacts_folder(results: Path) -> Path:
    return results.resolve() / "mlflow-artifacts"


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
