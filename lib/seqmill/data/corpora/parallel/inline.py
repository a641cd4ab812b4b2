"""The text of a segment of TMX or XLIFF, without the codes that hold its original formatting."""

import re
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from seqmill.data.corpora.parallel.markup import unwrap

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


def segment_text(segment: Element, originals: Mapping[str, str] | None = None) -> str:
    """The segment's plain text. `originals` holds XLIFF 2's original markup, by `dataRef`."""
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
