"""The options by which commands name a config and its experiments."""

from pathlib import Path
from typing import Annotated, Any

import typer

from seqmill.engine.plan.config.source import ConfigSource
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.folder import results_folder
from seqmill.errors import UserError, did_you_mean

ConfigOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--configfile",
        "--configfiles",
        metavar="FILE",
        help="As for snakemake. By default config/config.yaml.",
    ),
]
OverridesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--config", "-C", metavar="KEY=VALUE", help="As for snakemake: overrides the config files."
    ),
]
ExperimentsArgument = Annotated[list[str] | None, typer.Argument(help="By default, all.")]


def read_plan(
    configfiles: list[Path] | None,
    targets: list[str] | None,
    overrides: list[str] | None = None,
    *,
    accepting: bool = False,
) -> Plan:
    """Plan the config, and check that it has these experiments, variants or steps."""
    source = ConfigSource(configfiles or [], parse_overrides(overrides))
    plan = Plan(source.read(), results_folder(), accepting=accepting)
    for name in targets or []:
        if name != "all" and name not in (known := plan.checked.targets):
            raise UserError(f"there is no experiment `{name}`. {did_you_mean(name, known)}")
    return plan


def parse_overrides(overrides: list[str] | None) -> dict[str, Any]:
    if not overrides:
        return {}
    # Snakemake's own parser, so that both commands read `--config` the same way.
    from snakemake.cli import parse_config

    try:
        return parse_config(overrides)
    except ValueError:
        raise UserError(
            "`--config` takes a top-level key and a value, as in "
            "`--config 'experiments={base: {train: {epochs: 3}}}'`"
        ) from None
