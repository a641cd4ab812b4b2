"""A binary tree over a sentence, and what all formats of labelled text share."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import msgspec

from seqmill.data.corpora.format import Filters, Item, TextFormat
from seqmill.data.corpora.labelled.brackets import MAX_WORDS, NO_LABEL, bracketed, parse_trees
from seqmill.data.text.words import spelling, split_words
from seqmill.errors import UserError
from seqmill.files.lines import one_line

# A bracket that opens with another, or with a label that is a number or `_`.
_TREE_START = re.compile(r"\([^\s()]*\s*\(|\((-?\d+|_)\s[^()]*(\(|\)$)")
_NO_TEXT = str.maketrans("\0\ufeff", "  ")  # Left by padding a text, and by joining files.
_NEEDLESS_SPACE = re.compile(
    r"(?<=[(\[{$]) |(?<=``) | (?=[.,;:!?%)\]}]|''|n't\b|'(?:s|re|ve|ll|d|m)\b)", re.IGNORECASE
)


def running_text(words: Sequence[str]) -> str:
    """A treebank's words as people write them: `is n't .` is `isn't.`"""
    return re.sub("``|''", '"', _NEEDLESS_SPACE.sub("", " ".join(map(spelling, words))))


class Tree(Item):
    """Nodes are in post-order: children before their parent, and the root last."""

    unstored_default: ClassVar[bytes] = b"[]"

    words: list[str]
    sizes: list[int]
    """The number of words below each node. Inner node n has the children n - 2 * sizes[n - 1] and n
    - 1."""
    labels: list[str | None]
    written: tuple[str, ...] = ()
    """The text as it was written, or the two texts of a pair. Empty if `words` tell it all."""

    @classmethod
    def of_sentence(cls, sentence: str, label: str | None, place: str) -> Self:
        """A balanced tree, labelled at its root. An empty sentence is one empty word."""
        return cls.of_sentences([sentence], label, place)

    @classmethod
    def of_sentences(cls, sentences: Sequence[str], label: str | None, place: str) -> Self:
        """Like `of_sentence`, for one sentence or two. The root of a pair joins their trees."""
        by_sentence = [split_words(one_line(sentence)) or [""] for sentence in sentences]
        words = [word for own in by_sentence for word in own]
        if len(words) > MAX_WORDS:
            raise UserError(f"{place}: over the limit of {MAX_WORDS:,} words. Shorten the text.")
        sizes = [size for own in by_sentence for size in _balanced(len(own))]
        written = tuple(sentence.translate(_NO_TEXT).strip() for sentence in sentences)
        if len(written) == 2:
            sizes.append(len(words))
        elif written[0] == " ".join(words) == running_text(words):
            written = ()
        return cls(words, sizes, [*[None] * (len(sizes) - 1), label], written)

    @classmethod
    def from_input(cls, given: Any) -> Self:
        if pair := _as_pair(given):
            return cls.of_sentences(pair, None, f"the input {pair[0][:40]!r}")
        if not isinstance(given, str):
            raise UserError(
                f"Each input must be a string or a pair of them, but one is {given!r:.40}."
            )
        text, place = one_line(given), f"the input {given[:40]!r}"
        if not (_TREE_START.match(text) and text.endswith(")")):
            return cls.of_sentence(given, None, place)
        (_, tree), *others = parse_trees([text], place)
        if others:
            raise UserError(f"{place} holds {len(others) + 1} trees. Give each as its own input.")
        return cls(*tree)

    @property
    def is_pair(self) -> bool:
        return len(self.written) == 2

    def sentences(self) -> tuple[str, ...]:
        """What a model with a tokenizer of its own reads: one text, or the two of a pair."""
        return self.written or (running_text(self.words),)

    def key(self) -> str:
        return " ".join(self.words).casefold()

    def texts(self) -> dict[str, str]:
        return {"text": " ".join(self.words)}

    def as_json(self) -> dict[str, Any]:
        tree = bracketed(self.words, self.sizes, [label or NO_LABEL for label in self.labels])
        return {**self._named_texts(), "label": self.labels[-1], "tree": tree}

    def shown(self) -> dict[str, str]:
        text = " ||| ".join(map(one_line, self._named_texts().values()))
        return {"text": text, "label": self.labels[-1] or ""}

    def _named_texts(self) -> dict[str, str]:
        return dict(zip(("text", "second_text"), self.written, strict=False)) or self.texts()


def _as_pair(given: Any) -> tuple[str, str] | None:
    """Two texts in a list or a tuple. On a line of text, they are a list in JSON."""
    try:
        if isinstance(given, str):
            return msgspec.json.decode(given, type=tuple[str, str])
        return msgspec.convert(given, tuple[str, str])
    except (msgspec.DecodeError, UnicodeError):
        return None


def _balanced(words: int) -> list[int]:
    return [1] if words == 1 else [*_balanced(words - words // 2), *_balanced(words // 2), words]


class TreeFilters(Filters):
    """A training item with no text or no label is always dropped."""

    def reason_to_drop(self, item: Tree) -> str | None:
        if not any(item.words) or "" in item.written:
            return "no text"
        return "no label" if item.labels[-1] is None else None


class TreeFormat(TextFormat):
    """A part whose items are trees."""

    item: ClassVar[type[Item]] = Tree

    filters: TreeFilters = TreeFilters()
