"""`wmt-sgml`: the test sets of WMT until 2020, NIST and IWSLT.

They look like XML but hold bare `&` and `<`, so no XML or HTML parser reads them faithfully.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from seqmill.data.corpora.parallel.markup import unescape, unwrap
from seqmill.data.corpora.parallel.pair import FilesFormat, Pair
from seqmill.errors import UserError
from seqmill.files.kinds import refuse_other_format
from seqmill.files.lines import declared_encoding, read_text
from seqmill.wording import counted

MAX_FILE_CHARS = 256_000_000

_TAG = re.compile(r"<(/?(?:doc|seg|refset))(\s[^<>]*|/)?>", re.IGNORECASE)
_VALUE = r"""\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/]+))"""
_ID = re.compile(rf"\s(?:doc)?id{_VALUE}", re.IGNORECASE)
_TRANSLATOR = re.compile(rf"\s(?:sys|ref)id{_VALUE}", re.IGNORECASE)

Segments = dict[str, str]
"""The text of each segment, by its place as messages name it."""


class WmtSgml(FilesFormat):
    """Files of `<doc>` and `<seg>` elements, matched by their ids."""

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        sources, *further = self._sets(self.source.local)
        if further:
            raise UserError(f"{self.source.local} holds several references. Name it as `target`.")
        references = [(path, each) for path in self.target_paths for each in self._sets(path)]
        for path, targets in references:
            for place in sources | targets:
                if place not in sources or place not in targets:
                    raise UserError(
                        f"{self.source.local} has {counted(len(sources), 'segment')} and {path} "
                        f"has {len(targets):,}; {place} is missing from the "
                        f"{'target' if place in sources else 'source'}. Check that both files "
                        "belong to one test set."
                    )
        return (
            Pair.of(text, *(targets[place] for _, targets in references))
            for place, text in sources.items()
        )

    def _sets(self, path: Path) -> list[Segments]:
        """NIST keeps several references in one file, each with a `sysid` or `refid` of its own."""
        text = read_text(path, self.encoding or declared_encoding(path), MAX_FILE_CHARS)
        refuse_other_format(path, text, "wmt-sgml")

        def fault(tag: re.Match[str], message: str) -> UserError:
            line = text.count("\n", 0, tag.start()) + 1
            return UserError(f"{path}, line {line}: {message}")

        sets: list[Segments] = [{}]
        translators: dict[str, list[str]] = {}
        document = outer = None
        tags = _TAG.finditer(text)
        for tag in tags:
            name = tag[1].lower()
            if name == "/seg":
                raise fault(tag, "`</seg>` has no `<seg>` before it. Fix that line.")
            if name != "seg":
                document = tag if name == "doc" else None
                outer = tag if name == "refset" else outer
                continue
            segment = _attribute(tag) or f"number {len(sets[0]) + 1}"
            place = f"segment {segment} of document `{_attribute(document)}`"
            translator = _attribute(outer, _TRANSLATOR) + _attribute(document, _TRANSLATOR)
            earlier = translators.setdefault(place, [])
            if translator in earlier:
                raise fault(tag, f"{place} appears twice. Keep one set of segments in a file.")
            if len(earlier) == len(sets):
                sets.append({})
            segments = sets[len(earlier)]
            earlier.append(translator)
            if tag[0].endswith("/>"):
                segments[place] = ""
            elif (end := next(tags, None)) and end[1].lower() == "/seg":
                segments[place] = unwrap(unescape(text[tag.end() : end.start()]))
            else:
                raise fault(tag, f"{place} has no `</seg>`. Add it, or get the file again.")
        if document:
            raise fault(document, "this `<doc>` never ends. The file is cut short: get it again.")
        if not sets[0]:
            raise UserError(
                f"{path} has no `<seg>` elements. For plain text, set `format: parallel-text`."
            )
        return sets


def _attribute(tag: re.Match[str] | None, pattern: re.Pattern[str] = _ID) -> str:
    found = pattern.search(tag[0][:-1]) if tag else None
    return "".join(found.groups("")).strip() if found else ""
