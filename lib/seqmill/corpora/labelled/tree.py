"""A binary tree over a sentence, and what all formats of labelled text share."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from seqmill.corpora.format import Filters, Item, Part
from seqmill.corpora.labelled.brackets import MAX_WORDS, NO_LABEL, bracketed, parse_trees
from seqmill.corpora.parallel.pair import one_line
from seqmill.errors import UserError
from seqmill.files.lines import Encoding
from seqmill.text.words import split_words

# A bracket that opens with another, or with a label that is a number or `_`.
_TREE_START = re.compile(r"\([^\s()]*\s*\(|\((-?\d+|_)\s[^()]*(\(|\)$)")


class Tree(Item):
    """Nodes are in post-order: children before their parent, and the root last."""

    words: list[str]
    sizes: list[int]
    """The number of words below each node. Inner node n has the children n - 2 * sizes[n - 1] and n
    - 1."""
    labels: list[str | None]

    @classmethod
    def of_sentence(cls, sentence: str, label: str | None, place: str) -> Self:
        """A balanced tree, labelled at its root. An empty sentence is one empty word."""
        words = split_words(one_line(sentence)) or [""]
        if len(words) > MAX_WORDS:
            raise UserError(f"{place}: over the limit of {MAX_WORDS:,} words. Shorten the text.")
        sizes = _balanced(len(words))
        return cls(words, sizes, [*[None] * (len(sizes) - 1), label])

    @classmethod
    def from_input(cls, given: Any) -> Self:
        if not isinstance(given, str):
            raise UserError(f"Each input must be a string, but one is {type(given).__name__}.")
        text, place = one_line(given), f"the input {given[:40]!r}"
        if not (_TREE_START.match(text) and text.endswith(")")):
            return cls.of_sentence(text, None, place)
        (_, tree), *others = parse_trees([text], place)
        if others:
            raise UserError(f"{place} holds {len(others) + 1} trees. Give each as its own input.")
        return cls(*tree)

    def key(self) -> str:
        return " ".join(self.words).casefold()

    def texts(self) -> dict[str, str]:
        return {"text": " ".join(self.words)}

    def as_json(self) -> dict[str, Any]:
        tree = bracketed(self.words, self.sizes, [label or NO_LABEL for label in self.labels])
        return {**self.texts(), "label": self.labels[-1], "tree": tree}

    def shown(self) -> dict[str, str]:
        return {**self.texts(), "label": self.labels[-1] or ""}


def _balanced(words: int) -> list[int]:
    return [1] if words == 1 else [*_balanced(words - words // 2), *_balanced(words // 2), words]


class TreeFilters(Filters):
    """A training item with no text or no label is always dropped."""

    def apply(self, items: Iterator[Tree], dropped: Counter[str]) -> Iterator[Tree]:
        for tree in items:
            if not any(tree.words):
                dropped["no text"] += 1
            elif tree.labels[-1] is None:
                dropped["no label"] += 1
            else:
                yield tree


class TreePart(Part):
    """A part whose items are trees."""

    item: ClassVar[type[Item]] = Tree

    filters: TreeFilters = TreeFilters()
    encoding: Encoding | None = None
    """The file's encoding if it is not Unicode, such as `windows-1252`."""
