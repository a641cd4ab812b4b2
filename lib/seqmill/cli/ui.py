"""`seqmill ui`."""

import os
import socket
import sys
from typing import Annotated

import typer

from seqmill.errors import UserError
from seqmill.store.folder import results_folder
from seqmill.store.sharing import is_read_only, writing_to

LOOPBACK = "127.0.0.1"


def ui(port: Annotated[int, typer.Option(min=1, max=65535, help="The port.")] = 5000) -> None:
    """Bring MLflow up to date with the results, and serve its UI to this machine alone."""
    from seqmill.reporting.database import (
        MLFLOW_ENVIRONMENT,
        artifacts_folder,
        damage_of_database,
        database_uri,
    )
    from seqmill.reporting.runs import DATABASE
    from seqmill.reporting.sync import sync, warn_of

    results = results_folder()
    if fault := damage_of_database(results):
        raise UserError(f"{fault}.")
    if (results / "tracking").is_dir() and not is_read_only(results):
        with writing_to(results):
            warn_of(sync(results))
    if not (results / DATABASE).exists():
        raise UserError(
            f"there is no {results / DATABASE}. Run the pipeline first, or set SEQMILL_RESULTS. "
            "If the config sets `tracking.uri`, the runs are on that server."
        )
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise UserError(f"cannot use port {port}: {error.strerror}. Try `--port`.") from None

    print(f"MLflow is starting at http://{LOOPBACK}:{port} (Ctrl-C ends it)", flush=True)
    command = [
        *(sys.executable, "-P", "-m", "mlflow", "server", "--workers=1"),
        *(f"--host={LOOPBACK}", f"--port={port}", f"--backend-store-uri={database_uri(results)}"),
        f"--default-artifact-root={artifacts_folder(results).as_uri()}",
        "--no-serve-artifacts",
    ]
    lean = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, command, {**MLFLOW_ENVIRONMENT, **lean, **os.environ})
