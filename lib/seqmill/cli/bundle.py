"""`seqmill bundle`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from seqmill.cli.config import ConfigOption, read_plan
from seqmill.cli.init import WRITTEN
from seqmill.errors import UserError
from seqmill.project import project_files
from seqmill.results.bundle import write_bundle

PROFILE_FILES = ("profiles/default/config.yaml", "slurm")


def bundle(
    experiment: Annotated[str, typer.Argument(help="A finished experiment.")],
    archive: Annotated[
        Path | None, typer.Argument(help="A new .tar.gz file. By default, <experiment>.tar.gz.")
    ] = None,
    configfile: ConfigOption = None,
) -> None:
    plan = read_plan(configfile, [experiment])
    if experiment not in plan.config.experiments:
        raise UserError(
            f"a bundle holds one whole experiment, and `{experiment}` is not the name of one"
        )
    archive = archive or Path(f"{experiment}.tar.gz")
    if archive.exists():
        raise UserError(f"{archive} already exists. Name a new file.")
    if not archive.name.endswith((".tar.gz", ".tgz")):
        raise UserError(f"a bundle is a .tar.gz file, so call it {archive}.tar.gz")
    profiles = {name: (project_files() / name).read_text("utf-8") for name in PROFILE_FILES}
    try:
        warnings = write_bundle(plan, experiment, archive, WRITTEN | profiles)
    except OSError as error:
        raise UserError(f"cannot write {archive}: {error}") from None
    for warning in warnings:
        print(f"seqmill: {warning}", file=sys.stderr)
    print(f"Wrote {archive} ({archive.stat().st_size / 1e6:,.1f} MB)")
