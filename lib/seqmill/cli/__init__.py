"""The `seqmill` command. Each subcommand is a function in a module, both of its name."""

import re
import sys
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from seqmill.errors import UserError, explain
from seqmill.startup import escape_what_stdout_lacks, freeze_gc

COMMANDS = {
    "init": "Create a project: a Snakefile, the profiles, the quick start's config and the "
    "recipes.",
    "data": "Show a corpus's statistics and samples, and what looks wrong. Parses it first if "
    "needed."
    "\n\nIt warns if a side is mostly numbers, file names, markup or JSON, always the same, "
    "often empty or double-encoded; if the sides are equal, swapped, or misaligned by up "
    "to five lines; if a split has characters or labels that train lacks, has the label "
    "-1, or overlaps train by over 5%; and if utterances are too short for their "
    "transcripts or have mixed sample rates.\n\n"
    "The counts cover the whole split. Most warnings are based on a sample of 2,000 "
    "items, and misalignment shows only in a few dozen pairs or more.",
    "status": "Show what is done, running, failed or to do, and why each job must run.",
    "log": "Print the log of an experiment's job.",
    "accept": "Declare that your edits to code, or to files that it opens, change no result."
    "\n\nIt keeps what you last ran before the edit. An interrupted training resumes under "
    "the new code. If only your family's scorer has changed, accept the edit and then run "
    "snakemake with -R score.",
    "compare": "Say which experiment is better, and whether the difference is significant.",
    "diff": "List the items on which two systems differ most, with the differing words marked."
    "\n\nItems are ranked by chrF, word errors, right or wrong, or bits per character. Of a "
    "system with several seeds it takes the lowest, unless you name a variant.",
    "predict": "Print a model's output, one line per input. For speech, standard input lists "
    "audio files.",
    "align": "Print the times at which a text's words are said in a recording, as CTM.",
    "chat": "Chat with a dialogue model. Type --help in the chat for its commands; Ctrl-D ends it.",
    "ui": "Bring MLflow up to date with the results, and serve its UI to this machine alone.",
    "score": "Score any file of hypotheses against its references, with 95% confidence intervals."
    "\n\nIt fails if the files differ in their number of lines, if an id is repeated, or if "
    "all references are empty.",
    "export": "Export a softmax Transformer to CTranslate2, or a pretrained model to transformers.",
    "bundle": "Pack experiments' config, code, models, outputs and scores for somebody else.",
    "profile": "Show where the time of an experiment's updates goes. Its job is left alone.",
    "gc": "List the jobs in the store that no config needs any more, and with --delete remove "
    "them.",
    "verify": "Read every stored result, and name the files that differ from what their job wrote."
    "\n\nIt exits with status 1 if anything is damaged. The next snakemake command repairs "
    "what it needs.",
    "doctor": "Check the libraries, the GPU, the store, the tracking server and the cluster.",
    "run": "Run one job in this process with the code as it is now, for instance under a debugger.",
}
PLAIN: Any = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}


class _WithConfig(TyperCommand):
    """A command whose `--config` and `--configfile` take several values, as snakemake's do."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        for word in args:
            option = spelled_out[-2] if len(spelled_out) > 1 else ""
            takes_files = option.startswith("--configfile") and "=" not in option
            is_setting = option in ("--config", "-C") and re.match(r"\w[\w-]*=", word)
            if is_setting or (takes_files and Path(word).is_file()):
                spelled_out.append(option)
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)


class _LazyCommands(TyperGroup):
    """Imports only the subcommand that is called, so that none waits for another's libraries."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        function, single = resolve_name(f"seqmill.cli.{name}:{name}"), typer.Typer(**PLAIN)
        cls = _WithConfig if "config" in signature(function).parameters else None
        single.command(name, cls=cls, help=COMMANDS[str(name)])(function)
        return name, typer.main.get_command(single), rest


app = typer.Typer(
    cls=_LazyCommands,
    help="Work with the results of the pipeline, which `snakemake` runs.",
    no_args_is_help=True,
    **PLAIN,
)
for command, summary in COMMANDS.items():
    app.command(command, help=summary)(lambda: None)


def main() -> None:
    freeze_gc()
    escape_what_stdout_lacks()
    try:
        app(prog_name="seqmill")
    except (UserError, OSError) as error:
        sys.exit(f"seqmill: {explain(error)}")
