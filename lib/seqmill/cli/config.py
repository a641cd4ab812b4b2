"""The options by which commands name a config and its experiments."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from seqmill.engine.store.folder import results_folder
from seqmill.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from seqmill.engine.plan.plan import Plan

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


class WithConfig(TyperCommand):
    """A command whose `--config` and `--configfile` take several values, as snakemake's do."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        for word in args:
            option = spelled_out[-2] if len(spelled_out) > 1 else ""
            is_file = (
                option.startswith("--configfile") and "=" not in option and Path(word).is_file()
            )
            if is_file or (
                option in ("--config", "-C") and re.match(r"[\w-]+=", word) and word[0] != "-"
            ):
                spelled_out.append(option)
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)


def read_plan(
    configfiles: list[Path] | None,
    targets: list[str] | None,
    overrides: list[str] | None = None,
    *,
    accepting: bool = False,
) -> "Plan":
    """Plan the config, and check that it has these experiments, variants or steps."""
    from seqmill.engine.plan.config.source import ConfigSource
    from seqmill.engine.plan.plan import Plan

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
