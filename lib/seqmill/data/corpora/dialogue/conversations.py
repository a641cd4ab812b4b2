"""`conversations`: JSON or a table, in the shapes in which chat logs are usually kept."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from seqmill.data.corpora.dialogue.conversation import Conversation, DialogueFormat
from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.tables.columns import Column, Wanted, as_it_is, as_text
from seqmill.data.corpora.tables.format import TableFormat
from seqmill.errors import UserError
from seqmill.files.lines import read_blocks
from seqmill.files.records import parse_json, read_values

TURNS_KEYS = ("messages", "turns", "conversations", "conversation", "dialog", "dialogue")
TEXT_KEYS = ("text", "content", "value")
ROLE_KEYS = ("role", "from")
CALL_KEYS = ("tool_calls", "function_call")

SKIPPED_ROLES = {
    **dict.fromkeys(("system", "developer"), "system message"),
    **dict.fromkeys(("function_call", "tool_call", "tool_calls"), "tool call"),
    **dict.fromkeys(
        (
            *("tool", "function", "observation", "ipython"),
            *("tool_response", "tool_result", "function_response"),
        ),
        "tool result",
    ),
}
"""The roles whose messages are not dialogue turns, each with the reason to count them under."""

_REMEDY = "Each line needs a conversation, or the file one list of them."


class Conversations(DialogueFormat, TableFormat):
    """One conversation a line or row, or one document that holds them all."""

    every_file_counts = True

    turn_columns: tuple[Column, ...] = ()
    """The columns that hold the turns, in order, such as `[prompt, response]`. Each holds one
    text or a list of turns. By default, the one that has a usual name such as `messages`."""

    def read_in(self, workspace: Workspace) -> Iterator[Conversation]:
        for path in self.tables():
            if self.turn_columns or not self._is_json(path):
                entries = self._from_table(path, workspace)
            else:
                entries = self._from_json(path, workspace)
            for place, value in entries:
                with workspace.one_record():
                    texts = _texts(value, place, workspace.skipped)
                    yield from Conversation.of(texts, workspace.skipped)

    def _is_json(self, path: Path) -> bool:
        if self.kind_of(path) == "parquet":
            return False
        return next(read_blocks(path, self.encoding), "").lstrip()[:1] in "[{"

    def _from_table(self, path: Path, workspace: Workspace) -> Iterator[tuple[str, Any]]:
        columns = [Wanted("turn_columns", (name,), as_it_is) for name in self.turn_columns]
        columns = columns or [Wanted("turn_columns", TURNS_KEYS, as_it_is)]
        for place, cells in self.rows(path, columns, workspace):
            if len(cells) > 1:
                yield place, list(chain.from_iterable(map(_turns_in, cells)))
            else:
                yield place, _parsed(cells[0]) if isinstance(cells[0], str) else cells[0]

    def _from_json(self, path: Path, workspace: Workspace) -> Iterator[tuple[str, Any]]:
        values = read_values(path, self.encoding, _REMEDY, workspace.on_broken)
        if (first := next(values, None)) is None:
            return
        if first.number_in_list and _is_message(first.plain):  # The list is one conversation.
            yield f"{path}, conversation 1", [first.plain, *(value.plain for value in values)]
        elif (second := next(values, None)) is None and not first.number_in_list:
            for number, value in enumerate(_conversations_of(first.plain), 1):
                yield f"{path}, conversation {number}", value
        else:
            for place, value, number in chain(filter(None, (first, second)), values):
                yield f"{path}, conversation {number}" if number else place, value


def _turns_in(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell if isinstance(cell, dict) else as_text(cell)]


def _parsed(cell: str) -> Any:
    """A cell of CSV holds its list of turns as JSON. Any other text is one turn."""
    try:
        return parse_json(cell) if cell.lstrip().startswith(("[{", '["', "['")) else [cell]
    except (ValueError, RecursionError):
        return None


def _conversations_of(document: Any) -> list[Any]:
    if isinstance(document, dict):
        inner = _first_of(document, TURNS_KEYS)
        if inner is None:  # Conversations by their ids.
            return list(document.values())
        if isinstance(inner, dict):  # A table by column, as pandas writes it.
            return list(inner.values())
        # The key may hold the turns of one conversation, or a list of conversations.
        is_column = isinstance(inner, list) and any(map(_is_exchange, inner))
        if not is_column and inner is not document.get("conversations"):
            return [document]
        document = inner
    if not isinstance(document, list) or any(map(_is_message, document)):
        return [document]
    return document


def _is_exchange(value: Any) -> bool:
    """Whether this list cannot be one turn, which has one speaker and is made of objects."""
    if not isinstance(value, list):
        return False
    roles = {str(_first_of(each, ROLE_KEYS)) for each in value if isinstance(each, dict)}
    return len(roles - {"None"}) > 1 or any(isinstance(each, str) for each in value)


def _first_of(entry: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((entry[key] for key in keys if entry.get(key) is not None), None)


def _is_message(value: Any) -> bool:
    if isinstance(value, dict):
        has_content = not value.keys().isdisjoint((*TEXT_KEYS, *CALL_KEYS))
        return has_content and _first_of(value, TURNS_KEYS) is None
    return isinstance(value, str)


def _texts(conversation: Any, place: str, skipped: Counter[str]) -> Iterator[str]:
    turns = _first_of(conversation, TURNS_KEYS) if isinstance(conversation, dict) else conversation
    if not isinstance(turns, list):
        raise UserError(
            f"{place}: a conversation must be a list of turns, or an object with such a list "
            f"under one of the keys {', '.join(TURNS_KEYS)}. For others, set `turn_columns`."
        )
    for number, turn in enumerate(turns, 1):
        if isinstance(turn, dict) and (reason := _reason_to_skip(turn)):
            skipped[reason] += 1
        elif (text := _text_of(turn, skipped)) is not None:
            yield text
        else:
            raise UserError(
                f"{place}, turn {number}: a turn must be a string, an object with a string under "
                f"one of the keys {', '.join(TEXT_KEYS)}, or a list of such objects."
            )


def _reason_to_skip(message: dict[str, Any]) -> str | None:
    if _first_of(message, CALL_KEYS) and not _first_of(message, TEXT_KEYS):
        return "tool call"
    return SKIPPED_ROLES.get(str(_first_of(message, ROLE_KEYS)).lower().replace("-", "_"))


def _text_of(turn: Any, skipped: Counter[str]) -> str | None:
    if isinstance(turn, dict) and _is_message(turn):
        turn = _first_of(turn, TEXT_KEYS)
        turn = "" if turn is None else turn
    # A list of objects is one speaker's consecutive messages, or the parts of one message. A list
    # of plain strings is more likely a conversation, so it is refused.
    if isinstance(turn, list) and all(isinstance(each, dict) for each in turn):
        texts = [_first_of(each, TEXT_KEYS) for each in turn if not _is_attachment(each)]
        if len(texts) < len(turn):
            skipped["part of a message that is no text"] += len(turn) - len(texts)
        return " ".join(texts) if all(isinstance(text, str) for text in texts) else None
    return turn if isinstance(turn, str) else None


def _is_attachment(part: dict[str, Any]) -> bool:
    """An image, a tool's call or result, or a model's reasoning."""
    kind = str(part.get("type") or "text")
    if kind.endswith("text"):
        return False
    return kind.startswith(("tool", "reasoning", "thinking")) or not isinstance(
        _first_of(part, TEXT_KEYS), str
    )
