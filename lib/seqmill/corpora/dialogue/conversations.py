"""`conversations`: JSON or JSON lines, in the shapes in which chat logs are usually kept."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqmill.corpora.dialogue.conversation import Conversation, DialoguePart
from seqmill.errors import UserError
from seqmill.files.lines import MAX_LINE_CHARS, read_blocks, read_lines, read_text
from seqmill.files.streams import list_files
from seqmill.settings import File

MAX_DOCUMENT_CHARS = 256_000_000
TURNS_KEYS = ("messages", "turns", "conversations", "conversation", "dialog", "dialogue")
TEXT_KEYS = ("text", "content", "value")
ROLE_KEYS = ("role", "from")


class Conversations(DialoguePart):
    """One conversation a line, or one document that holds them all."""

    file: File
    """A file, or a folder of them."""

    def read(self, skipped: Counter[str]) -> Iterator[Conversation]:
        for path in list_files(self.file.local):
            for place, value in self._entries(path):
                turns = _first_of(value, TURNS_KEYS) if isinstance(value, dict) else value
                if not isinstance(turns, list):
                    raise UserError(
                        f"{place}: a conversation must be a list of turns, or an object with such "
                        f"a list under one of the keys {', '.join(TURNS_KEYS)}."
                    )
                yield from Conversation.of(_texts(turns, place, skipped), skipped)

    def _entries(self, path: Path) -> Iterator[tuple[str, Any]]:
        """Each conversation as plain data, with its place."""
        if self._is_json_lines(path):
            for number, line in enumerate(read_lines(path, self.encoding), 1):
                if line.strip():
                    yield f"{path}, line {number}", _parsed(line.lstrip("\ufeff"), path, number)
            return
        text = read_text(path, self.encoding, MAX_DOCUMENT_CHARS)
        document = _parsed(text, path, 1) if text.strip() else []
        for number, value in enumerate(_conversations_of(document), 1):
            yield f"{path}, conversation {number}", value

    def _is_json_lines(self, path: Path) -> bool:
        """Whether the first line is a whole value, and more follows."""
        head = ""
        for block in read_blocks(path, self.encoding):
            head = (head + block).lstrip()
            first, _, rest = head.partition("\n")
            if rest.strip():
                try:
                    _parsed(first, path, 1)
                except UserError:
                    return False
                return True
            if len(head) > MAX_LINE_CHARS:
                break
        return False


def _parsed(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise UserError(f"{path}, {place}: this is no JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise UserError(
            f"{path}, from line {first_line}: it is nested too deep, or has too long a number."
        ) from None


def _conversations_of(document: Any) -> list[Any]:
    if isinstance(document, dict):
        inner = _first_of(document, TURNS_KEYS)
        if inner is None:  # Conversations by their ids.
            return list(document.values())
        if inner is not document.get("conversations"):  # Only this key has two meanings.
            return [document]
        document = inner
    if not isinstance(document, list) or any(map(_is_message, document)):
        return [document]
    return document


def _first_of(entry: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((entry[key] for key in keys if key in entry), None)


def _is_message(value: Any) -> bool:
    if isinstance(value, dict):
        return _first_of(value, TURNS_KEYS) is None and not value.keys().isdisjoint(TEXT_KEYS)
    return isinstance(value, str)


def _texts(turns: list[Any], place: str, skipped: Counter[str]) -> Iterator[str]:
    for number, turn in enumerate(turns, 1):
        if isinstance(turn, dict) and _first_of(turn, ROLE_KEYS) == "system":
            skipped["system message"] += 1
            continue
        if (text := _text_of(turn)) is None:
            raise UserError(
                f"{place}, turn {number}: a turn must be a string, an object with a string under "
                f"one of the keys {', '.join(TEXT_KEYS)}, or a list of such objects."
            )
        yield text


def _text_of(turn: Any) -> str | None:
    if isinstance(turn, dict) and _is_message(turn):
        turn = _first_of(turn, TEXT_KEYS)
        turn = "" if turn is None else turn
    # One speaker's messages in a row. A list of bare strings is more likely a conversation.
    if isinstance(turn, list) and all(isinstance(each, dict) for each in turn):
        texts = [_first_of(each, TEXT_KEYS) for each in turn]
        return " ".join(texts) if all(isinstance(text, str) for text in texts) else None
    return turn if isinstance(turn, str) else None
