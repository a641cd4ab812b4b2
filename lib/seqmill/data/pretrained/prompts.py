"""An experiment's prompt around each item, and the solved examples in it."""

import heapq
import sys
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from seqmill.data.alterations import Alteration
from seqmill.data.classes import Classes
from seqmill.data.corpora.dialogue.conversation import Conversation, turns_answered
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.part import Assets
from seqmill.data.pretrained.chat import Chat, Message, message
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.prompt_settings import ExamplesJob, PromptSettings, fields_in
from seqmill.data.text.hashes import hash_texts
from seqmill.errors import UserError, check_format
from seqmill.files.atomic import read_json, write_json
from seqmill.wording import counted

EXAMPLES_FILE, EXAMPLES_FORMAT = "examples.json", 1
Texts = Sequence[str]
"""The values of an item's fields."""


def draw_examples(job: ExamplesJob, inputs: Mapping[str, Any], out: Path) -> None:
    """Take the items with the lowest hashes. So a larger count keeps the examples of a smaller one,
    and an item that stands twice in the split is drawn once."""
    classes = Classes(inputs["classes"]) if "classes" in inputs else None
    drawn: dict[int, tuple[Texts, str]] = {}
    for texts, answer in _solved(inputs["parsed.train"], classes):
        drawn.setdefault(int(hash_texts([repr((job.seed, *texts))])[0]), (texts, answer))
        if len(drawn) > 2 * job.count:
            drawn = dict(heapq.nsmallest(job.count, drawn.items()))
    if len(drawn) < job.count:
        raise UserError(
            f"`prompt.examples` is {job.count}, but `train` has only "
            f"{counted(len(drawn), 'different item')} with an answer"
        )
    examples = [drawn[key] for key in sorted(drawn)[: job.count]]
    write_json(out / EXAMPLES_FILE, {"format": EXAMPLES_FORMAT, "examples": examples})


def _solved(items: Any, classes: Classes | None) -> Iterator[tuple[Texts, str]]:
    for item in classes.respelled(items) if classes else items:
        if isinstance(item, Conversation):
            if len(item.turns) > 1:
                asked = turns_answered(len(item.turns))
                yield [item.turns[asked - 1]], item.turns[asked]
        elif isinstance(item, Tree):
            if classes and (label := item.labels[-1]) in classes.index:
                yield item.sentences(), str(label)
        else:
            yield [item.source], item.target


class Prompt(NamedTuple):
    tokens: list[int]
    alterations: set[Alteration]


class Prompter:
    def __init__(self, settings: PromptSettings, assets: Assets) -> None:
        self.settings, self.pretrained = settings, Pretrained(assets["pretrained"])
        self.chat, self.context = Chat(self.pretrained, settings.user), self.pretrained.most_tokens
        self._longest = settings.max_length or (self.context and self.context * 3 // 4)
        if self.context and self._longest and self._longest >= self.context:
            raise UserError(
                f"`prompt.max_length` leaves no room for an answer, as {self.pretrained.name} "
                f"reads {self.context:,} tokens"
            )
        self.room = self.context - self._longest if self.context and self._longest else sys.maxsize
        """The tokens that fit after any prompt."""
        self.examples: list[list[Message]] = []
        if folder := assets.get("examples"):
            stored = read_json(folder / EXAMPLES_FILE)
            check_format(stored["format"], EXAMPLES_FORMAT, folder)
            self.examples = [
                [self._asking(texts), message("assistant", self.name_of(answer))]
                for texts, answer in stored["examples"]
            ]

    def name_of(self, answer: str) -> str:
        return getattr(self.settings, "class_names", {}).get(answer, answer)

    def opening(self, examples: int) -> list[Message]:
        """What stands before an item, with so many examples."""
        system = self.settings.system
        first = [] if system is None else [message("system", system.format())]
        return first + [each for example in self.examples[:examples] for each in example]

    @cached_property
    def shared(self) -> list[int]:
        """The tokens with which all prompts start, unless they have lost examples."""
        fields, opening = len(set(fields_in(self.settings.user))), self.opening(len(self.examples))
        probes = (self.chat.prompt([*opening, self._asking([text] * fields)]) for text in "A1")
        common = takewhile(lambda pair: pair[0] == pair[1], zip(*probes, strict=False))
        return [token for token, _ in common][:-1]  # The last one may merge with an item's text.

    def prompt(self, texts: Texts, earlier: Sequence[str] = ()) -> Prompt:
        """`earlier` are the turns of a conversation before its last, which `texts` holds."""

        def spelled(examples: int, turns: int, characters: int | None = None) -> list[int]:
            asked = self._asking([text[:characters] for text in texts])
            history = self._history(earlier[len(earlier) - turns :])
            return self.chat.prompt([*self.opening(examples), *history, asked])

        tokens, longest = spelled(len(self.examples), len(earlier)), self._longest
        if not longest or len(tokens) <= longest:
            return Prompt(tokens, set())
        # Each way of shortening, with the amount that does not fit: the examples, the oldest turns,
        # and the end of the item.
        lost = {Alteration.LOST_EXAMPLES} if self.examples else set()
        cut = lost | {Alteration.CUT_INPUT}
        for too_much, shortened, alterations in (
            (len(self.examples), lambda kept: spelled(kept, len(earlier)), lost),
            (len(earlier), lambda kept: spelled(0, kept), cut),
            (max(map(len, texts)), lambda kept: spelled(0, 0, kept + 1), cut),
        ):
            if fitting := bisect_right(range(too_much), longest, key=lambda n: len(shortened(n))):
                return Prompt(shortened(fitting - 1), alterations)
        raise UserError(
            f"`prompt`: its own text leaves no room for an item within {longest:,} tokens. Shorten "
            "it, or raise `prompt.max_length`."
        )

    def _asking(self, texts: Texts) -> Message:
        fields, named = self.settings.item_fields, set(fields_in(self.settings.user))
        if len(named) != len(texts):
            kind = "a pair of texts, so it needs" if len(texts) > 1 else "one text, so it has no"
            raise UserError(
                f"`prompt.user`: the item {texts[0][:40]!r} is {kind} `{{{fields[-1]}}}`"
            )
        values = dict(zip(fields, texts, strict=False))
        return message("user", self.settings.user.format_map(values))

    def _history(self, turns: Sequence[str]) -> list[Message]:
        """The assistant has the last of these turns. If it also has the first, then that answers an
        empty message, as templates want the user to begin."""
        turns = [""] * (len(turns) % 2) + list(turns)
        return [
            message("assistant", turn) if place % 2 else self._asking([turn])
            for place, turn in enumerate(turns)
        ]
