"""`wmt-xml`: the test sets of WMT since 2021, each one file with sources and references."""

from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from seqmill.data.corpora.parallel.languages import LanguageChoice
from seqmill.data.corpora.parallel.markup import unwrap
from seqmill.data.corpora.parallel.pair import Pair, PairFormat
from seqmill.errors import UserError, did_you_mean
from seqmill.files.xml_units import read_units
from seqmill.names import meant_by
from seqmill.settings import File


class WmtXml(PairFormat):
    """Each `<seg>` of a `<src>`, with that of each `<ref>`. Systems' `<hyp>` are left out."""

    file: File
    """The XML file."""
    translators: tuple[str, ...] = ()
    """Take only the references of these translators, as in `[A]`. By default, all. Test suites, and
    segments without a reference, are skipped and counted."""
    references: bool = True
    """With `false`, only the sources are read, and the split is decoded but not scored."""
    source_language: str | None = None
    """Skip the documents in other languages. If unset, all must agree."""
    target_language: str | None = None
    """The same for the references."""

    @property
    def has_references(self) -> bool:
        return self.references

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        path, translators_met, has_pairs = self.file.local, set[str](), False
        sources = LanguageChoice("source_language", self.source_language)
        targets = LanguageChoice("target_language", self.target_language)
        for document, _ in read_units(path, self.encoding, ("doc",), "wmt-xml"):
            if (source := document.find("src")) is None:
                raise UserError(f"{self._place(document)} has no `<src>`. Check the `format`.")
            sentences = self._segments(source, document)
            if not sources.takes(source.get("lang", ""), path):
                skipped["other language"] += len(sentences)
            elif not self.references:
                has_pairs = True
                yield from map(Pair, sentences.values())
            elif "testsuite" in document.attrib:  # sacreBLEU and WMT's scores leave them out too.
                skipped["test suite"] += len(sentences)
            else:
                found = [
                    r for r in document.findall("ref") if targets.takes(r.get("lang", ""), path)
                ]
                translators_met.update(each.get("translator", "") for each in found)
                for pair in self._pairs(sentences, found, document, skipped):
                    has_pairs = True
                    yield pair
        if unknown := [name for name in self.translators if not meant_by(name, translators_met)]:
            hint = did_you_mean(unknown[0], translators_met)
            raise UserError(f"{path} has no reference by the translator `{unknown[0]}`. {hint}")
        if not has_pairs:
            raise UserError(
                f"{path} has no segment with a reference. Name the file that has them, such as "
                "`*.all.xml`, check the languages, or set `references: false` to decode only."
            )

    def _pairs(
        self,
        sentences: dict[str, str],
        references: list[Element],
        document: Element,
        skipped: Counter[str],
    ) -> Iterator[Pair]:
        present = sorted({each.get("translator", "") for each in references})
        names = [meant_by(name, present) for name in self.translators] or list(present)
        translations = [
            self._segments(reference, document)
            for name in names
            for reference in references
            if reference.get("translator", "") == name
        ]
        for name in set().union(*translations) - sentences.keys():
            raise UserError(
                f"{self._place(document)}: the reference's segment {name} has no source."
            )
        for name, sentence in sentences.items():
            if targets := [each[name] for each in translations if each.get(name)]:
                yield Pair.of(sentence, *targets)
            else:
                skipped["no reference"] += 1

    def _segments(self, side: Element, document: Element) -> dict[str, str]:
        segments: dict[str, str] = {}
        for number, segment in enumerate(side.iter("seg"), 1):
            if (name := segment.get("id", str(number))) in segments:
                raise UserError(f"{self._place(document)}: segment {name} appears twice. Keep one.")
            segments[name] = unwrap("".join(segment.itertext()))
        return segments

    def _place(self, document: Element) -> str:
        return f"{self.file.local}, document `{document.get('id', '')}`"
