"""`seqmill data`."""

import json
import sys
from typing import Annotated, Literal

import typer

from seqmill.cli.config import ConfigOption, OverridesOption, parse_overrides
from seqmill.data.text.normalization import Normalization
from seqmill.engine.plan.config.source import ConfigSource
from seqmill.engine.plan.plan import CheckedConfig
from seqmill.engine.store.folder import results_folder
from seqmill.errors import UserError, did_you_mean
from seqmill.results.corpus.overview import overview, overview_lines
from seqmill.results.corpus.parsing import parsed_splits


def data(
    corpus: Annotated[str, typer.Argument(help="The corpus's name in the config.")],
    split: Annotated[str | None, typer.Option(help="The split to show. By default, all.")] = None,
    output: Annotated[
        Literal["text", "json", "jsonl"],
        typer.Option(
            "--format",
            help="`text` or `json` for the overview, or `jsonl` for every item of one split.",
        ),
    ] = "text",
    samples: Annotated[int, typer.Option(min=0, help="How many items of each split to show.")] = 3,
    configfile: ConfigOption = None,
    config: OverridesOption = None,
) -> None:
    checked = CheckedConfig(ConfigSource(configfile or [], parse_overrides(config)).read())
    if corpus not in checked.corpora:
        raise UserError(f"there is no corpus `{corpus}`. {did_you_mean(corpus, checked.corpora)}")
    chosen = checked.corpora[corpus]
    if split:
        chosen.check_has(split)
    elif output == "jsonl" and len(chosen.splits) > 1:
        raise UserError(f"`--format jsonl` needs a `--split`: {', '.join(chosen.splits)}")
    parsed = parsed_splits(
        checked, chosen, [split] if split else list(chosen.splits), results_folder()
    )

    if output == "jsonl":
        for item in parsed.popitem()[1]:
            sys.stdout.write(json.dumps(item.as_json(), ensure_ascii=False) + "\n")
        return
    found = overview(chosen, parsed, samples, _normalizations(checked, corpus))
    if output == "json":
        print(json.dumps(found, indent=1, ensure_ascii=False))
    else:
        print(*overview_lines(found), sep="\n")


def _normalizations(config: CheckedConfig, corpus: str) -> dict[str, Normalization]:
    variants = (variant for variant in config.variants if variant.corpus.name == corpus)
    sections = {variant.name: getattr(variant.settings, "text", None) for variant in variants}
    return {name: text for name, text in sections.items() if isinstance(text, Normalization)}
