"""`tmx`: translation memories."""

from collections import Counter
from collections.abc import Iterator
from typing import Self
from xml.etree.ElementTree import Element

from pydantic import model_validator

from seqmill.data.corpora.parallel.languages import is_variety, language_code
from seqmill.data.corpora.parallel.markup import segment_text
from seqmill.data.corpora.parallel.pair import Pair, PairFormat
from seqmill.errors import UserError
from seqmill.files.xml_units import XML_LANG, read_units
from seqmill.settings import File


class Tmx(PairFormat):
    """A translation memory, from which two languages are taken.

    Units that lack one of them are skipped.
    """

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
        units = read_units(self.file.local, self.encoding, ("tu",), "tmx")
        for number, (unit, _) in enumerate(units, 1):
            variants = _variants(unit)
            languages.update(variants)
            source = self._choose(variants, source_code, target_code, number)
            target = self._choose(variants, target_code, source_code, number)
            if source is None or target is None:
                skipped["not in both languages"] += 1
            else:
                has_pairs = True
                yield Pair(segment_text(source), segment_text(target))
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


def _variants(unit: Element) -> dict[str, Element]:
    """The unit's first segment in each language. TMX 1.1 has `lang` where 1.4 has `xml:lang`."""
    variants: dict[str, Element] = {}
    for variant in unit.findall("tuv"):
        code = language_code(variant.get(XML_LANG) or variant.get("lang", ""))
        if (segment := variant.find("seg")) is not None:
            variants.setdefault(code, segment)
    return variants
