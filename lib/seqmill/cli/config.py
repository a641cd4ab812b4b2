"""The options by which commands name a config and its experiments."""

from pathlib import Path
from typing import Annotated, Any

import typer

from seqmill.api import Project
from seqmill.errors import UserError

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


def project_of(configfiles: list[Path] | None, overrides: list[str] | None = None) -> Project:
    return Project(".", configfiles, parse_overrides(overrides))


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
