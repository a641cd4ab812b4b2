"""The default tracking store: an SQLite file and a folder of artifacts, among the results."""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seqmill.engine.store.sharing import is_group_writable
from seqmill.errors import UserError
from seqmill.files.atomic import read_json, replacing, write_json
from seqmill.results.mlflow.runs import DATABASE

MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default one call to a dead server blocks for minutes. The next sync is the retry.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_COLUMNS_WITH_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)


def database_uri(results: Path, name: str = DATABASE) -> str:
    from sqlalchemy import URL, make_url  # Its versions differ in which characters they escape.

    path = str(results.resolve() / name)
    uri = URL.create("sqlite", database=path).render_as_string()
    if make_url(uri).database != path:
        raise UserError(f"MLflow cannot open {path}. Set SEQMILL_RESULTS to a path without `?`.")
    return uri


def artifacts_folder(results: Path) -> Path:
    return results.resolve() / "mlflow-artifacts"


def make_ready(results: Path) -> None:
    """Create the database, or migrate one that an older MLflow has written."""
    if not (results / DATABASE).exists():
        create_database(results)
    elif query(results, "SELECT version_num FROM alembic_version") != [(_newest_schema(),)]:
        # A migration cannot be undone halfway, so it runs on a copy.
        with TemporaryDirectory() as scratch:
            _copy(results / DATABASE, Path(scratch, DATABASE))
            _migrate(database_uri(Path(scratch)), results / DATABASE)
            _copy(Path(scratch, DATABASE), results / DATABASE)


def _copy(source: Path, target: Path) -> None:
    """In one transaction, and in place for those who have the target open."""
    with closing(sqlite3.connect(source, 60)) as old, closing(sqlite3.connect(target, 60)) as new:
        old.backup(new)


def _migrate(uri: str, original: Path) -> None:
    from mlflow.store.db import utils as schema
    from sqlalchemy import NullPool, create_engine

    try:
        schema._upgrade_db(create_engine(uri, poolclass=NullPool))
    except Exception as error:  # Alembic's, or SQLite's.
        raise UserError(
            f"{original} cannot be migrated ({error}). If a newer MLflow has written it, install "
            "that. Or move it away, and it is rebuilt from the store"
        ) from None


@cache
def _newest_schema() -> str:
    from mlflow.store.db import utils as schema

    return schema._get_latest_schema_revision()


def create_database(results: Path) -> None:
    """Create the file atomically, because MLflow cannot open one whose set-up was interrupted.

    The artifact root is given explicitly. By default MLflow puts the working directory into an SQL
    statement without escaping it, which fails if the path has a quote.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing(results / DATABASE) as draft:
        uri = database_uri(results, draft.name)
        SqlAlchemyStore(uri, artifacts_folder(results).as_uri()).engine.dispose()
        # SQLite gives the group no right to write, whatever the umask.
        if is_group_writable(results):
            draft.chmod(draft.stat().st_mode | 0o060)


def damage_of_database(results: Path, *, thorough: bool = True) -> str | None:
    """What to tell the user if the file is damaged. Only a `thorough` look reads all of it."""
    path = results / DATABASE
    if not path.exists():
        return None
    try:
        query(results, "SELECT count(*) FROM experiments")
        if not thorough or query(results, "PRAGMA quick_check(1)") == [("ok",)]:
            return None
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
            return None
    return (
        f"{path} is damaged. Move it away, and the next command rebuilds it from the store, "
        "without your own notes and tags"
    )


def query(results: Path, statement: str) -> list[Any]:
    """The rows that the statement gives. It cannot write."""
    uri = f"{(results / DATABASE).absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, 60, uri=True)) as database:
        return database.execute(statement).fetchall()


def follow_move(results: Path) -> None:
    """MLflow stores absolute paths. If the results have moved, point them at the new place."""
    note = results / "tracking" / "artifacts.json"
    before, now = read_json(note), artifacts_folder(results).as_uri()
    if isinstance(before, str) and before != now and (results / DATABASE).exists():
        with closing(sqlite3.connect(results / DATABASE, timeout=60)) as database, database:
            for table, column in _COLUMNS_WITH_PATHS:
                change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                database.execute(change, (before, now))
    write_json(note, now)
