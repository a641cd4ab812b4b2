"""`xliff`: the files that translation tools exchange, in versions 1.2 and 2."""

from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from seqmill.data.corpora.parallel.languages import LanguageChoice
from seqmill.data.corpora.parallel.markup import segment_text
from seqmill.data.corpora.parallel.pair import Pair, PairFormat
from seqmill.errors import UserError
from seqmill.files.streams import list_files
from seqmill.files.xml_units import read_units
from seqmill.settings import File

_UNTRANSLATED_STATES = {"new", "needs-translation"}
_SUFFIXES = ("xlf", "xliff")  # With those of tools, such as .sdlxliff and .mqxliff.

_Segment = tuple[Element | None, Element | None]


class Xliff(PairFormat):
    """Each segment with a translation is a pair. The others are skipped and counted.

    So are suggestions, and segments marked `translate="no"`.
    """

    file: File
    """An XLIFF file, a folder of them, or a pattern with `*`."""
    source_language: str | None = None
    """Skip the files with another source language. If unset, all must agree."""
    target_language: str | None = None
    """The same for the target language."""

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        sources = LanguageChoice("source_language", self.source_language)
        targets = LanguageChoice("target_language", self.target_language)
        paths, units = list_files(self.file.local), 0
        if self.file.local.is_dir():
            paths = [p for p in paths if any(s.lower().endswith(_SUFFIXES) for s in p.suffixes)]
        for path in paths:
            for unit, parents in read_units(path, self.encoding, ("trans-unit", "unit"), "xliff"):
                units += 1
                inherited = {k: v for each in (*parents, unit) for k, v in each.attrib.items()}
                source = inherited.get("source-language") or inherited.get("srcLang", "")
                target = inherited.get("target-language") or inherited.get("trgLang", "")
                if not (sources.takes(source, path) and targets.takes(target, path)):
                    skipped["other language"] += 1
                elif inherited.get("translate") == "no":
                    skipped["not to be translated"] += 1
                elif inherited.get("restype") == "x-gettext-domain-header":
                    skipped["catalogue header"] += 1
                else:
                    yield from _pairs(unit, skipped)
        if not units:
            raise UserError(
                f"{self.file.local} holds no XLIFF translation unit. Check the `format`."
            )


def _pairs(unit: Element, skipped: Counter[str]) -> Iterator[Pair]:
    originals = {data.get("id", ""): data.text or "" for data in unit.findall("originalData/data")}
    for source, target in _segments(unit):
        translation = "" if target is None else segment_text(target, originals)
        if source is None or not translation:
            skipped["untranslated"] += 1
        else:
            yield Pair(segment_text(source, originals), translation)


def _segments(unit: Element) -> list[_Segment]:
    """The unit's (source, target) pairs. Suggestions in `alt-trans` or `matches` are not
    included."""
    if unit.tag == "unit":
        return [(each.find("source"), each.find("target")) for each in unit.findall("segment")]
    source, target = unit.find("source"), unit.find("target")
    if target is None or target.get("state") in _UNTRANSLATED_STATES:
        return [(source, None)]
    segmented = unit.find("seg-source")
    sentences, translations = _marked_sentences(segmented), _marked_sentences(target)
    if sentences and translations:
        return [(sentence, translations.get(name)) for name, sentence in sentences.items()]
    return [(source, target)]


def _marked_sentences(side: Element | None) -> dict[str, Element]:
    marks = () if side is None else side.iter("mrk")
    return {mark.get("mid", ""): mark for mark in marks if mark.get("mtype") == "seg"}
