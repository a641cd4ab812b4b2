"""Just enough of bash's grammar to find a script's words, and how each place in it is quoted."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_WORD = re.compile(r"""(?:[^\s;&|<>()'"\\`]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+""", re.DOTALL)
_DOCUMENT_START = re.compile(
    r"""(?<!<)<<-?\s*(?P<quote>['"\\]?)(?P<end>[A-Za-z_]\w*)['"]?(?P<line>.*)\n"""
)
_WHOLE_DOCUMENT = re.compile(_DOCUMENT_START.pattern + r"(?:.*\n)*?\t*(?P=end)\n")
LITERAL_DOCUMENT = "<<"


class Word(NamedTuple):
    text: str
    """Without its quotes."""
    start: int
    end: int


def words_read(script: str) -> Iterator[Word]:
    """The words of a script, except those after `>`, which name files to write."""
    for match in _WORD.finditer(script):
        if not script[: match.start()].rstrip().endswith(">"):
            with suppress(ValueError):  # Bash will say what is wrong with it.
                yield from (Word(text, *match.span()) for text in shlex.split(match[0]))


def open_quote(start_of_script: str) -> str:
    """The quotation mark that is open at the end of this text, or "" if none is. A here-document
    counts as double quotes, and one whose delimiter is quoted gives LITERAL_DOCUMENT."""
    start_of_script = _WHOLE_DOCUMENT.sub(r"\g<line>\n", start_of_script)
    if document := _DOCUMENT_START.search(start_of_script):
        return LITERAL_DOCUMENT if document["quote"] else '"'
    nested = [""]  # A command substitution starts anew, even within double quotes.
    pieces = iter(re.findall(r"\$\(|.", start_of_script, re.DOTALL))
    previous = " "
    for piece in pieces:
        quote = nested[-1]
        if quote == "'":
            nested[-1] = "" if piece == "'" else quote
        elif piece == "\\":
            next(pieces, None)
        elif piece == "#" and not quote and previous.isspace():  # A comment.
            piece = next((each for each in pieces if each == "\n"), "")
        elif piece == "$(" or (piece == "(" and not quote):
            nested.append("")
        elif piece == ")" and not quote and len(nested) > 1:
            nested.pop()
        elif piece == '"' or (piece == "'" and not quote):
            nested[-1] = "" if quote else piece
        previous = piece
    return nested[-1]
