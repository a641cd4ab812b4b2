"""`cornell`: the Cornell Movie-Dialogs Corpus (Danescu-Niculescu-Mizil and Lee, 2011)."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from seqmill.data.corpora.dialogue.conversation import Conversation, DialogueFormat
from seqmill.errors import UserError
from seqmill.files.lines import read_lines
from seqmill.files.streams import list_files
from seqmill.settings import File
from seqmill.wording import counted

SEPARATOR = "+++$+++"
LINES_FILE, CONVERSATIONS_FILE = "movie_lines.txt", "movie_conversations.txt"

_ID = re.compile(r"[^\s,'\"\[\]]+")
# These bytes are control codes in ISO-8859-1, but the corpus uses them as Windows-1252's quotes and
# dashes.
_WINDOWS_PUNCTUATION = {
    code: bytes([code]).decode("windows-1252", "ignore") or code for code in range(0x80, 0xA0)
}


class Cornell(DialogueFormat):
    """Dialogue from film scripts."""

    folder: File
    """A folder that holds movie_lines.txt and movie_conversations.txt, at any depth."""

    def read(self, skipped: Counter[str]) -> Iterator[Conversation]:
        lines_path = self._find(LINES_FILE)
        texts: dict[str, str] = {}
        for place, (name, *_, text) in self._rows(lines_path, fields=5):
            if texts.setdefault(name, text) != text:
                raise UserError(f"{place}: an earlier line has the id {name} and another text.")
        for place, (*_, listed) in self._rows(self._find(CONVERSATIONS_FILE), fields=4):
            names = _ID.findall(listed)
            if missing := [name for name in names if name not in texts]:
                raise UserError(
                    f"{place}: {lines_path} has no line {missing[0]}. Check that both files are "
                    "whole, and from the same copy of the corpus."
                )
            yield from Conversation.of(map(texts.__getitem__, names), skipped)

    def _find(self, name: str) -> Path:
        found = [path for path in list_files(self.folder.local) if path.name.startswith(name)]
        if len(found) != 1:
            raise UserError(
                f"{self.folder.local} must be a folder with one {name}, but has {len(found)}. "
                'For the corpus\'s zip file, add `member: "*"`.'
            )
        return found[0]

    def _rows(self, path: Path, fields: int) -> Iterator[tuple[str, list[str]]]:
        for number, line in enumerate(self._lines(path), 1):
            if line.strip():
                place, row = f"{path}, line {number}", line.split(SEPARATOR, fields - 1)
                if len(row) < fields:
                    raise UserError(
                        f"{place}: found {counted(len(row), 'field')}, where the corpus has "
                        f"{fields} with ` {SEPARATOR} ` between them. Fix that line, or download "
                        "the file again."
                    )
                yield place, [field.strip() for field in row]

    def _lines(self, path: Path) -> list[str]:
        try:
            return list(read_lines(path, self.encoding))
        except UserError:  # The corpus as published is not UTF-8. Any other error recurs below.
            if self.encoding:
                raise
        return [line.translate(_WINDOWS_PUNCTUATION) for line in read_lines(path, "iso-8859-1")]
