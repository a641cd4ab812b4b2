"""A conversation, the reasons to drop one, and what all formats of conversations share."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

from seqmill.data.corpora.format import Filters, Item, TextFormat
from seqmill.errors import UserError
from seqmill.files.lines import one_line
from seqmill.settings import Positive

MARKER = "> "
"""What starts each turn in a transcript."""


def as_turn(text: str) -> str:
    """The text on one line with single spaces. Subword models cannot represent other white space,
    and all models must see the same text."""
    if not text.isprintable():
        # A program that cuts text by UTF-16 units leaves half an emoji, which is no character.
        text = one_line(text).encode(errors="ignore").decode()
    return " ".join(text.split())


def turns_answered(turns: int) -> int:
    """How many turns of a held-out conversation a model is given before it samples a reply. The
    middle is used, as the first and last turns are mostly greetings and goodbyes."""
    return max(1, turns // 2)


class Conversation(Item):
    """A sequence of turns, without speaker identities."""

    per_batch: ClassVar[int] = 512

    turns: list[str]
    thread: str = ""
    """Conversations of one thread share a split."""
    is_open: bool = False
    """Whether it waits for a reply, as a user's input does."""

    @classmethod
    def of(cls, texts: Iterable[str], skipped: Counter[str], thread: str = "") -> Iterator[Self]:
        """The conversation of those texts that are not empty, if there are any."""
        turns = list(map(as_turn, texts))
        if empty := turns.count(""):
            skipped["empty turn"] += empty
            turns = list(filter(None, turns))
        if turns:
            yield cls(turns, thread)
        else:
            skipped["empty conversation"] += 1

    def lines(self) -> list[str]:
        """The transcript. An empty line closes it."""
        return [MARKER + turn for turn in self.turns] + [""] * (not self.is_open)

    def transcript(self) -> str:
        return "\n".join(self.lines()) + "\n"

    def as_json(self) -> dict[str, Any]:
        return {"turns": self.turns, "thread": self.thread}

    def key(self) -> str:
        return "\n".join(self.turns)

    def split_key(self) -> str:
        return self.thread or self.key()

    def texts(self) -> dict[str, str]:
        return {"transcript": self.transcript()}

    def shown(self) -> dict[str, str]:
        answered = turns_answered(len(self.turns))
        last_turns = "\n".join(MARKER + turn for turn in self.turns[:answered][-2:])
        return {"last turns": last_turns, "real reply": "".join(self.turns[answered:][:1])}

    @classmethod
    def from_input(cls, given: Any) -> Self:
        turns = list(given) if isinstance(given, list | tuple) else [given]
        if not turns or not all(isinstance(turn, str) for turn in turns):
            raise UserError("Each input must be a string, or a list of the turns so far.")
        return cls(list(map(as_turn, turns)), is_open=True)


class ConversationFilters(Filters):
    """Reasons to drop a conversation."""

    min_turns: Positive = 1
    """Drop a conversation with fewer turns."""
    drop_duplicates: bool = False
    """Within a part, keep only the first of equal conversations."""

    def apply(self, items: Iterator[Conversation], dropped: Counter[str]) -> Iterator[Conversation]:
        kept = super().apply(items, dropped)
        if self.drop_duplicates:
            from seqmill.data.corpora.duplicates import drop_duplicates  # Planning needs no numpy.

            kept = drop_duplicates(kept, Conversation.key, dropped, "duplicate")
        return kept

    def reason_to_drop(self, item: Conversation) -> str | None:
        return "too few turns" if len(item.turns) < self.min_turns else None


class DialogueFormat(TextFormat):
    """A part whose items are conversations."""

    item: ClassVar[type[Item]] = Conversation

    filters: ConversationFilters = ConversationFilters()
    """Which conversations to drop."""
