"""Plain text from the formats that wrap lines, escape characters or hold formatting codes.

In all XML and SGML formats, a control character that XML forbids becomes a space, whether it is
written as it is or as `&#x1E;`.
"""

import html
import re
from collections.abc import Mapping
from html.entities import html5
from xml.etree.ElementTree import Element

from seqmill.files.lines import BREAKS
from seqmill.files.xml_units import referenced_text

_SPACES = re.compile(f"[ {BREAKS}]+")
_ENTITY = re.compile(r"(?:&#[0-9]{1,7};|&#[xX][0-9A-Fa-f]{1,6};)+|&(\w+;)")
_C1_CONTROL = re.compile("[\x80-\x9f]")

_CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}
_KIND_KEYS = ("type", "ctype", "subType")
_ORIGINAL_KEYS = ("equiv-text", "equiv", "disp")
# A code that ends a line, a cell or a paragraph, or stands for a space, separates two words.
_SEPARATOR_KIND = re.compile(
    r"(.*[-:])?(lb|pb|cb|br|p|li|tab|nbsp|space|(line|page|column)?[-_ ]?break|newline)", re.I
)
_SEPARATOR_ORIGINAL = re.compile(
    r"""
      </?(\w+:)?(br|cr|hr|p|div|li|td|th|tr|h[1-6]|tab|line-?break)\b  # HTML and office files
    | \\(par|line|tab|cell|page)\b | \\[nrt~](?![a-z])                 # RTF and source code
    | &(nbsp|\#160|\#x?0*[9a]|\#10); | \A\s+\Z
    """,
    re.IGNORECASE | re.VERBOSE,
)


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


def segment_text(segment: Element, originals: Mapping[str, str] | None = None) -> str:
    """A segment of TMX or XLIFF without its codes. `originals` is XLIFF 2's markup by `dataRef`."""
    for inner in list(segment.iter()):
        if inner.tag in _CODES:
            original = (originals or {}).get(inner.get("dataRef", ""), "")
            inner.text = " " if _separates_words(inner, original) else None
            del inner[:]
        elif inner.tag == "cp":  # A character that XML cannot hold, which is a control character.
            inner.text = " "
    return unwrap("".join(segment.itertext()))


def _separates_words(code: Element, original: str) -> bool:
    originals = (original, "".join(code.itertext()), *(code.get(k, "") for k in _ORIGINAL_KEYS))
    return any(map(_SEPARATOR_ORIGINAL.search, originals)) or any(
        _SEPARATOR_KIND.fullmatch(code.get(key, "")) for key in _KIND_KEYS
    )
