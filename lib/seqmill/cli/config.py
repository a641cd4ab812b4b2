"""How commands name a config and its experiments."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqmill.errors import UserError, did_you_mean
from seqmill.store.folder import results_folder

if TYPE_CHECKING:
    from seqmill.plan.plan import Plan

ConfigOption = Annotated[
    list[Path] | None,
    typer.Option("--configfile", help="As for snakemake. By default config/config.yaml."),
]
ExperimentsArgument = Annotated[list[str] | None, typer.Argument(help="By default, all.")]


def read_plan(configfiles: list[Path] | None, experiments: list[str] | None) -> "Plan":
    """The plan, which must have these experiments."""
    from seqmill.plan.plan import Plan

    plan = Plan.read(configfiles or [], results_folder())
    for name in experiments or []:
        if name != "all" and name not in plan.config.experiments:
            known = plan.config.experiments
            raise UserError(f"there is no experiment `{name}`. {did_you_mean(name, known)}")
    return plan
