"""`seqmill ui`."""

import os
import socket
import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from seqmill.engine.store.folder import results_folder
from seqmill.engine.store.locks import locked
from seqmill.engine.store.sharing import is_read_only, writing_to
from seqmill.errors import UserError
from seqmill.files.tsv import printable
from seqmill.results.mlflow import database
from seqmill.results.mlflow.links import comparison_page, runs_by_corpus
from seqmill.results.mlflow.runs import DATABASE
from seqmill.results.mlflow.sync import sync, warn_of
from seqmill.results.terminal import say

LOOPBACK = "127.0.0.1"
PLUGIN = "seqmill"
"""The entry point of `results/mlflow/app.py`, in pyproject.toml."""


def ui(port: Annotated[int, typer.Option(min=1, max=65535, help="The port.")] = 5000) -> None:
    results = results_folder()
    if fault := database.damage_of_database(results):
        raise UserError(f"{fault}.")
    if (results / "tracking").is_dir() and not is_read_only(results):
        with writing_to(results):
            warn_of(sync(results))
            if (results / DATABASE).exists():
                with locked(results / "tracking" / "lock"):
                    database.make_ready(results)
    if not (results / DATABASE).exists():
        raise UserError(
            f"there is no {results / DATABASE}. Run the pipeline first, or set SEQMILL_RESULTS. "
            "If the config sets `tracking.uri`, the runs are on that server."
        )
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise UserError(f"cannot use port {port}: {error.strerror}. Try `--port`.") from None

    has_plugin = bool(entry_points(group="mlflow.app", name=PLUGIN))
    if not has_plugin:
        say(
            "warning: seqmill's plugin for MLflow is not installed, so the UI opens on its page "
            'for traces: choose "Model training" there. `pip install --editable .` installs it.'
        )
    _print_links(results, f"http://{LOOPBACK}:{port}/", has_plugin)
    uri, artifacts = database.database_uri(results), database.artifacts_folder(results).as_uri()
    command = [
        *(sys.executable, "-P", "-m", "mlflow", "server", "--workers=1"),
        *(f"--host={LOOPBACK}", f"--port={port}", f"--backend-store-uri={uri}"),
        f"--default-artifact-root={artifacts}",
        f"--registry-store-uri={uri}",
        "--no-serve-artifacts",
        "--uvicorn-opts=--log-level warning",  # A line for each request would bury the links.
        *([f"--app-name={PLUGIN}"] if has_plugin else []),
    ]
    lean = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "PYTHONWARNINGS": "ignore:starlette.middleware.wsgi is deprecated",  # MLflow's own import.
    }
    os.execve(sys.executable, command, {**database.MLFLOW_ENVIRONMENT, **lean, **os.environ})


def _print_links(results: Path, address: str, has_plugin: bool) -> None:
    print("MLflow takes a few seconds to start. Ctrl-C ends it.")
    print(f"All runs: {address}")
    for corpus, runs in runs_by_corpus(results).items():
        if corpus and len(runs) > 1:
            names = ", ".join(run.name for run in runs)
            which = names if len(names) <= 40 else f"{len(runs)} runs"
            page = f"?compare={quote(corpus)}" if has_plugin else comparison_page(runs)
            print(printable(f"Compare {which} on {corpus}: {address}{page}"))
    sys.stdout.flush()
