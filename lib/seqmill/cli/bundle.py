"""`seqmill bundle`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from seqmill.cli.config import ConfigOption, project_of
from seqmill.cli.init import WRITTEN
from seqmill.errors import UserError
from seqmill.project import project_files
from seqmill.results.bundle import write_bundle

PROFILE_FILES = ("profiles/default/config.yaml", "slurm")


def bundle(
    experiments: Annotated[
        list[str],
        typer.Argument(
            help="Finished experiments, and then a new .tar.gz file. By default, that is named "
            "after the first experiment."
        ),
    ],
    configfile: ConfigOption = None,
) -> None:
    plan, names = project_of(configfile).plan(), list(dict.fromkeys(experiments))
    is_named = len(names) > 1 and names[-1] not in plan.config.experiments
    archive = Path(names.pop() if is_named else f"{names[0]}.tar.gz")
    names = list(plan.config.experiments) if names == ["all"] else names
    for name in names:
        plan.check_target(name)
        if name not in plan.config.experiments:
            raise UserError(
                f"a bundle holds whole experiments, and `{name}` is not the name of one"
            )
    if archive.exists():
        raise UserError(f"{archive} already exists. Name a new file.")
    if not archive.name.endswith((".tar.gz", ".tgz")):
        raise UserError(
            f"`{archive}` is no experiment. If it is the bundle, call it {archive}.tar.gz"
        )
    profiles = {name: (project_files() / name).read_text("utf-8") for name in PROFILE_FILES}
    try:
        warnings = write_bundle(plan, names, archive, WRITTEN | profiles)
    except OSError as error:
        raise UserError(f"cannot write {archive}: {error}") from None
    for warning in warnings:
        print(f"seqmill: {warning}", file=sys.stderr)
    print(f"Wrote {archive} ({archive.stat().st_size / 1e6:,.1f} MB)")
