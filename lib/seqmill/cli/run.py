"""`seqmill run`."""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from seqmill.engine.runner.execution import carry_out
from seqmill.engine.runner.logs import job_log
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.sharing import writing_to
from seqmill.errors import Interrupted


def run(
    job_folder: Annotated[Path, typer.Argument(help="Such as results/store/train/<hash>.")],
    force: Annotated[bool, typer.Option("--force", help="Redo it even if it is finished.")] = False,
) -> None:
    folder = JobFolder(job_folder.resolve())
    spec = replace(folder.spec(), forced_by=secrets.token_hex(6) if force else None)
    with writing_to(folder.results), job_log(folder.log, spec.label):
        try:
            if not carry_out(folder, spec):
                print("This job is finished. To redo it, add --force.")
        except Interrupted:
            raise typer.Exit(130) from None
