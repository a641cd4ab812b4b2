"""`gettext`: the catalogues in which software keeps its translated messages."""

import re
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polib

from seqmill.data.corpora.parallel.languages import LanguageChoice, language_code
from seqmill.data.corpora.parallel.markup import unescape, unwrap
from seqmill.data.corpora.parallel.pair import Pair, PairFormat
from seqmill.errors import UserError
from seqmill.files.lines import BREAKS, declared_encoding, read_text
from seqmill.files.streams import is_pattern, list_files, open_binary
from seqmill.settings import File

MAX_CATALOGUE_BYTES = 256_000_000

_MO_MAGIC = (b"\xde\x12\x04\x95", b"\x95\x04\x12\xde")
_CATALOGUE_NAME = re.compile(r"(.*)\.(po|mo)(\.(gz|bz2|xz|zst))?", re.IGNORECASE)
_CHARSET = re.compile(rb"Content-Type:[^\n]*?charset=([\w.:-]+)", re.IGNORECASE)
_DEFAULT_COMMENT = re.compile(r'^Default: *(".*"(?:\n".*")*)', re.MULTILINE)
_IDENTIFIER = re.compile(r"\w+_[\w.-]+|[a-z0-9]+(?:[.-][a-z0-9]+){2,}")

# Two things that gettext accepts and polib does not: odd breaks in a line, and `#comment`.
_ODD_BREAK = re.compile(f"(?!\n)[{BREAKS}]")
_TIGHT_COMMENT = re.compile(r"^(#[.:,]?+)(?=[^\s|~#])", re.MULTILINE)


class Gettext(PairFormat):
    """Message catalogues. Untranslated, fuzzy and obsolete messages are skipped and counted."""

    file: File
    """A `.po` or `.mo` file, or a folder of them."""
    language: str | None = None
    """Skip the catalogues whose header names another language. If unset, all must agree."""
    default_comments: bool = False
    """Take the source from a `#. Default: "..."` comment, as Plone and Zope write them. A message
    with none, whose id is a name such as `label_save`, is skipped."""

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        languages = LanguageChoice("language", self.language)
        for path in _catalogue_files(self.file.local):
            catalogue = self._load(path)
            code = language_code(catalogue.metadata.get("Language", ""))
            if not languages.takes(code, path):
                skipped[f"language {code}"] += len(catalogue)
                continue
            for entry in catalogue:
                yield from self._pairs(entry, skipped)

    def _pairs(self, entry: Any, skipped: Counter[str]) -> Iterator[Pair]:
        forms = [entry.msgstr_plural[n] for n in sorted(entry.msgstr_plural)] or [entry.msgstr]
        default = _default_text(entry.comment) if self.default_comments else None
        if entry.obsolete:
            skipped["obsolete"] += 1
        elif "fuzzy" in entry.flags:
            skipped["fuzzy"] += 1
        elif not forms[0]:
            skipped["untranslated"] += 1
        elif self.default_comments and not default and _IDENTIFIER.fullmatch(entry.msgid):
            skipped["id without default text"] += 1
        else:
            yield Pair(unwrap(default or entry.msgid), unwrap(forms[0]))
            # If the language has more plural forms than English, none of them alone translates the
            # English plural.
            if len(forms) == 2 and forms[1]:
                yield Pair(unwrap(entry.msgid_plural), unwrap(forms[1]))

    def _load(self, path: Path) -> Any:
        with open_binary(path) as stream:
            is_compiled = stream.peek().startswith(_MO_MAGIC)
            compiled = stream.read(MAX_CATALOGUE_BYTES + 1) if is_compiled else None
        encoding = self.encoding or declared_encoding(path, _CHARSET)
        if compiled:
            return _parse_mo(path, compiled, encoding)
        return _parse_po(path, read_text(path, encoding, MAX_CATALOGUE_BYTES))


def _catalogue_files(path: Path) -> list[Path]:
    if not (path.is_dir() or is_pattern(path)):
        return [path]
    found: dict[Path, Path] = {}
    for file in list_files(path):  # Sorted, so a `.po` replaces the `.mo` compiled from it.
        if name := _CATALOGUE_NAME.fullmatch(file.name):
            found[file.parent / name[1]] = file
    if not found:
        raise UserError(f"{path} holds no `.po` or `.mo` files. Check `file` and its `member`.")
    return list(found.values())


def _parse_po(path: Path, text: str) -> Any:
    if "\n" not in text:
        text = text.replace("\r", "\n")
    text = _TIGHT_COMMENT.sub(r"\1 ", _ODD_BREAK.sub(" ", text))
    lines = [line.strip() for line in text.split("\n")]
    try:
        for number, line in enumerate(lines, 1):  # polib would take any last character for `"`.
            if line.startswith(("msg", '"')) and not line.endswith('"'):
                raise OSError(f"(line {number})")
        # The line feed keeps polib from taking the text for a file's name.
        return polib.pofile(text + "\n", encoding="utf-8")
    except OSError as error:
        place = re.search(r"\(line (\d+)\)", str(error))
        number = int(place[1]) if place else 1
        raise UserError(
            f"{path}, line {number}: {lines[number - 1][:200]!r} is not valid in a gettext "
            "catalogue. Fix that line; `msgfmt --check` says more."
        ) from error


def _parse_mo(path: Path, data: bytes, encoding: str | None) -> Any:
    if len(data) > MAX_CATALOGUE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_CATALOGUE_BYTES:,} bytes. Divide it.")
    try:
        catalogue = polib.mofile(data, encoding=encoding or "utf-8")
        # polib silently reads past the end of a truncated file. A complete one ends with a NUL.
        if not data.endswith(b"\0") or not all(
            one.msgstr or one.msgstr_plural for one in catalogue
        ):
            raise OSError("translations are missing")
    except (OSError, struct.error, UnicodeError) as error:
        raise UserError(
            f"{path} is cut short, damaged or in another encoding ({error}). "
            "Get it again, or set `encoding`."
        ) from error
    return catalogue


def _default_text(comment: str) -> str | None:
    if not (found := _DEFAULT_COMMENT.search(comment)):
        return None
    text = " ".join(polib.unescape(line[1:-1]) for line in found[1].split("\n"))
    return unescape(text).strip()  # Defaults are cut from HTML templates, entities and all.
