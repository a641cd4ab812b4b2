"""`tmx`: translation memories. They are streamed, and a DTD that they name is never fetched."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from xml.parsers.expat import ErrorString

from pydantic import model_validator

from seqmill.corpora.parallel.languages import is_variety, language_code
from seqmill.corpora.parallel.markup import unwrap
from seqmill.corpora.parallel.pair import Pair, PairPart
from seqmill.errors import UserError
from seqmill.files.lines import MAX_LINE_CHARS, declared_encoding, read_blocks
from seqmill.settings import File

MAX_UNIT_CHARS = MAX_LINE_CHARS

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_FORMATTING_CODES = {"bpt", "ept", "it", "ph", "ut"}  # They hold the original file's markup.
_CONTROLS = re.compile(r"[\0-\x08\v\f\x0e-\x1f]")  # XML forbids them, yet exports have them.


class Tmx(PairPart):
    """A translation memory, from which two languages are taken."""

    file: File
    """The TMX file."""
    source_language: str
    """The sources' language code. Case does not matter, and `en` also finds `en-GB`."""
    target_language: str
    """The translations' language code."""

    @model_validator(mode="after")
    def _languages_differ(self) -> Self:
        if language_code(self.source_language) == language_code(self.target_language):
            raise ValueError("`source_language` and `target_language` are the same")
        return self

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        source_code, target_code = map(language_code, (self.source_language, self.target_language))
        languages: set[str] = set()
        has_pairs = False
        for number, unit in enumerate(self._units(), 1):
            variants = _variants(unit)
            languages.update(variants)
            source = self._choose(variants, source_code, target_code, number)
            target = self._choose(variants, target_code, source_code, number)
            if source is None or target is None:
                skipped["not in both languages"] += 1
            else:
                has_pairs = True
                yield Pair(_text(source), _text(target))
        if not has_pairs:
            raise UserError(
                f"{self.file.local} has no translation unit with both `{self.source_language}` "
                f"and `{self.target_language}`. Set `source_language` and `target_language` to "
                f"two of its languages: {', '.join(sorted(languages)) or 'it has none'}."
            )

    def _choose(
        self, variants: dict[str, Element], code: str, other_side: str, number: int
    ) -> Element | None:
        if code in variants:
            return variants[code]
        found = [name for name in variants if is_variety(name, code) and name != other_side]
        if len(found) > 1:
            raise UserError(
                f"{self.file.local}, translation unit {number}: `{code}` could be "
                f"{' or '.join(found)}. Name one in `source_language` or `target_language`."
            )
        return variants[found[0]] if found else None

    def _units(self) -> Iterator[Element]:
        path = self.file.local
        parser: Any = XMLPullParser(["start", "end"])
        parents: list[Element] = []
        pending_chars = 0
        try:
            blocks = read_blocks(path, self.encoding or declared_encoding(path))
            for index, block in enumerate(blocks):
                parser.feed(_CONTROLS.sub(" ", block if index else block.lstrip()))
                pending_chars += len(block)
                for event, element in parser.read_events():
                    if event == "start":
                        element.tag = element.tag.rpartition("}")[2]  # Without any namespace.
                        parents.append(element)
                    elif parents.pop().tag == "tu" and parents:
                        yield element
                        parents[-1].clear()  # Or the whole tree would stay in memory.
                        pending_chars = 0
                if pending_chars > MAX_UNIT_CHARS:
                    raise UserError(
                        f"{path}: no translation unit ends within the limit of "
                        f"{MAX_UNIT_CHARS:,} characters. Check that this is a TMX file."
                    )
            parser.close()
        except ParseError as error:
            raise UserError(
                f"{path}, line {error.position[0]}: not well-formed XML "
                f"({ErrorString(error.code)}). Mend that line, or export the file again."
            ) from error


def _variants(unit: Element) -> dict[str, Element]:
    """The unit's first segment in each language. TMX 1.1 has `lang` where 1.4 has `xml:lang`."""
    variants: dict[str, Element] = {}
    for variant in unit.findall("tuv"):
        code = language_code(variant.get(_XML_LANG) or variant.get("lang", ""))
        if (segment := variant.find("seg")) is not None:
            variants.setdefault(code, segment)
    return variants


def _text(segment: Element) -> str:
    for code in [inner for inner in segment.iter() if inner.tag in _FORMATTING_CODES]:
        code.text = None
        del code[:]
    return unwrap("".join(segment.itertext()))
