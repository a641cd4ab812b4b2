"""`wmt-sgml`: the test sets of WMT until 2020, NIST and IWSLT.

They look like XML but hold bare `&` and `<`, so no XML or HTML parser reads them faithfully.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seqmill.corpora.parallel.markup import unescape, unwrap
from seqmill.corpora.parallel.pair import Pair, PairPart
from seqmill.errors import UserError
from seqmill.files.lines import declared_encoding, read_text
from seqmill.settings import File

MAX_FILE_CHARS = 256_000_000

_TAG = re.compile(r"<(/?(?:doc|seg))(\s[^<>]*|/)?>", re.IGNORECASE)
_ID = re.compile(r"""\s(?:doc)?id\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/]+))""", re.IGNORECASE)


class _Place(NamedTuple):
    document: str
    segment: str

    def __str__(self) -> str:
        return f"segment {self.segment} of document `{self.document}`"


class WmtSgml(PairPart):
    """Two files of `<doc>` and `<seg>` elements, matched by their ids."""

    source: File
    """The sentences to translate."""
    target: File | None = None
    """One set of references. Without it the split is decoded but not scored."""

    @property
    def has_references(self) -> bool:
        return self.target is not None

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        sources = self._segments(self.source.local)
        if self.target is None:
            return map(Pair, sources.values())
        targets = self._segments(self.target.local)
        for place in sources | targets:
            if place not in sources or place not in targets:
                raise UserError(
                    f"{self.source.local} has {len(sources):,} segments and {self.target.local} "
                    f"has {len(targets):,}; {place} is missing from the "
                    f"{'target' if place in sources else 'source'}. "
                    "Check that both files belong to one test set."
                )
        return (Pair(text, targets[place]) for place, text in sources.items())

    def _segments(self, path: Path) -> dict[_Place, str]:
        text = read_text(path, self.encoding or declared_encoding(path), MAX_FILE_CHARS)

        def fault(tag: re.Match[str], message: str) -> UserError:
            line = text.count("\n", 0, tag.start()) + 1
            return UserError(f"{path}, line {line}: {message}")

        segments: dict[_Place, str] = {}
        document = None
        tags = _TAG.finditer(text)
        for tag in tags:
            name = tag[1].lower()
            if name == "/seg":
                raise fault(tag, "`</seg>` has no `<seg>` before it. Mend that line.")
            if name != "seg":
                document = tag if name == "doc" else None
                continue
            place = _Place(_id(document), _id(tag) or f"number {len(segments) + 1}")
            if place in segments:
                raise fault(tag, f"{place} stands twice. Keep one set of segments in a file.")
            if tag[0].endswith("/>"):
                segments[place] = ""
            elif (end := next(tags, None)) and end[1].lower() == "/seg":
                segments[place] = unwrap(unescape(text[tag.end() : end.start()]))
            else:
                raise fault(tag, f"{place} has no `</seg>`. Mend it, or get the file again.")
        if document:
            raise fault(document, "this `<doc>` never ends. The file is cut short: get it again.")
        if not segments:
            raise UserError(
                f"{path} has no `<seg>` elements. For plain text, set `format: parallel-text`."
            )
        return segments


def _id(tag: re.Match[str] | None) -> str:
    found = _ID.search(tag[0][:-1]) if tag else None
    return "".join(found.groups("")).strip() if found else ""
