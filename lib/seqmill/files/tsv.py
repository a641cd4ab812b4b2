"""Writing TSV tables whose cells a spreadsheet will not interpret as formulas."""

import re
from collections.abc import Iterable

_BREAK = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?(e[-+]?\d+)?")


def printable(text: str) -> str:
    """The text on one line, without control characters that a terminal would interpret."""
    return _BREAK.sub(" ", text)


def tsv(rows: Iterable[Iterable[object]]) -> str:
    return "".join("\t".join(_cell(str(value)) for value in row) + "\n" for row in rows)


def _cell(text: str) -> str:
    text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text):
        text = "'" + text  # Otherwise a spreadsheet would evaluate it as a formula.
    return '"' + text.replace('"', '""') + '"' if text.startswith('"') else text
