"""Plain text from the formats that wrap their lines and escape their characters."""

import html
import re
from html.entities import html5

from seqmill.corpora.parallel.pair import BREAKS

_SPACES = re.compile(f"[ {BREAKS}]+")
_ENTITY = re.compile(r"&(#\d{1,7};|#[xX][0-9A-Fa-f]{1,6};|\w+;)")


def unwrap(text: str) -> str:
    """The text on one line, with one space where it was wrapped or indented."""
    if "  " in text or not text.isprintable():
        text = _SPACES.sub(" ", text)
    return text.strip()


def unescape(text: str) -> str:
    """The text with whole entities resolved. `html.unescape` would also spoil `a&copy=1`."""

    def resolve(entity: re.Match[str]) -> str:
        name = entity[1]
        return html.unescape(entity[0]) if name.startswith("#") else html5.get(name, entity[0])

    return _ENTITY.sub(resolve, text)
