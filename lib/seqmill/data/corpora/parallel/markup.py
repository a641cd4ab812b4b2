"""Plain text from the formats that wrap their lines and escape their characters."""

import html
import re
from html.entities import html5

from seqmill.files.lines import BREAKS
from seqmill.files.xml_units import referenced_text

_SPACES = re.compile(f"[ {BREAKS}]+")
_ENTITY = re.compile(r"(?:&#[0-9]{1,7};|&#[xX][0-9A-Fa-f]{1,6};)+|&(\w+;)")
_C1_CONTROL = re.compile("[\x80-\x9f]")


def unwrap(text: str) -> str:
    """The text on one line, with one space where it was wrapped or indented."""
    if "  " in text or not text.isprintable():
        text = _SPACES.sub(" ", text)
    return text.strip()


def unescape(text: str) -> str:
    """The text with whole entities resolved. `html.unescape` would also spoil `a&copy=1`."""

    def resolve(entity: re.Match[str]) -> str:
        if entity[1]:
            return html5.get(entity[1], entity[0])
        # In HTML, the numbers of these control characters mean Windows-1252's punctuation.
        text = referenced_text(entity[0])
        return _C1_CONTROL.sub(lambda found: html.unescape(f"&#{ord(found[0])};"), text)

    return _ENTITY.sub(resolve, text)
