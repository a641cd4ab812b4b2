"""Reads and writes bracketed trees, without recursion, so that any depth works."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from seqmill.data.corpora.tables.labels import plain_label
from seqmill.data.text.words import spelling
from seqmill.errors import UserError

MAX_WORDS = MAX_DEPTH = 100_000
NO_LABEL = "_"

# Only ASCII spaces separate words, as some words in the Stanford Sentiment Treebank contain
# no-break spaces.
_TOKEN = re.compile(r"\([^\s()]*|\)|[^\s()]+", re.ASCII)
_ESCAPES = str.maketrans({"(": "-LRB-", ")": "-RRB-", " ": "\xa0"})


class Nodes(NamedTuple):
    """The fields of a `Tree`."""

    words: list[str]
    sizes: list[int]
    labels: list[str | None]


def parse_trees(lines: Iterable[str], origin: object) -> Iterator[tuple[int, Nodes]]:
    """Yield (first line number, tree) for each tree, binarised."""
    builder, start = _Builder(), 0
    for number, line in enumerate(lines, 1):
        line = line.lstrip("\ufeff")  # Left by joining files.
        if builder.unclosed and line.startswith("("):
            break
        try:
            for token in _TOKEN.findall(line):
                if not builder.unclosed:
                    start = number
                if tree := builder.take(token):
                    yield start, tree
                    builder = _Builder()
        except UserError as error:
            raise UserError(f"{origin}, line {number}: {error}") from None
    if builder.unclosed:
        raise UserError(
            f"{origin}, line {start}: a `(` of this tree is never closed. Add the `)`, write a "
            "bracket among the words as -LRB-, or indent the lines that continue a tree."
        )


def bracketed(words: Sequence[str], sizes: Sequence[int], labels: Sequence[str]) -> str:
    """The text that `parse_trees` reads as this tree."""
    pieces, leaves = [], iter(words)
    waiting: list[int | None] = [len(sizes) - 1]  # None stands for a bracket to close.
    while waiting:
        if (node := waiting.pop()) is None:
            pieces.append(")")
            continue
        pieces.append(f" ({labels[node].translate(_ESCAPES)}")
        if sizes[node] == 1:
            pieces.append(f" {next(leaves).translate(_ESCAPES)})")
        else:
            waiting += [None, node - 1, node - 2 * sizes[node - 1]]
    return "".join(pieces).lstrip()


class _Builder:
    """Builds one tree from its tokens."""

    def __init__(self) -> None:
        self._nodes = Nodes([], [], [])
        self.unclosed: list[tuple[str | None, list[int]]] = []  # Labels, and children's sizes.

    def take(self, token: str) -> Nodes | None:
        """The tree, if this token ends it."""
        if token.startswith("("):
            self.unclosed.append((_label(token[1:]), []))
        elif not self.unclosed:
            raise UserError(
                f"`{token[:50]}` is outside any tree. Check the brackets, and write a `)` that is "
                "a word as -RRB-. For sentences without trees, use `labelled-sentences`."
            )
        elif token == ")":
            self._close()
        else:
            self._nodes.words.append(spelling(token))
            self._add_node(1)
            self.unclosed[-1][1].append(1)
        if len(self.unclosed) > MAX_DEPTH or len(self._nodes.words) > MAX_WORDS:
            raise UserError(
                f"the tree is over the limit of {MAX_WORDS:,} words or {MAX_DEPTH:,} levels. "
                "Check its brackets."
            )
        return None if self.unclosed else self._nodes

    def _close(self) -> None:
        label, children = self.unclosed.pop()
        if not children:
            raise UserError(f"`({label or ''})` holds no word. Write a leaf as `(label word)`.")
        size = children.pop()
        for sibling in reversed(children):  # More than two children are binarised from the right.
            size += sibling
            self._add_node(size)
        # A unary node is merged with its child, which takes the parent's label.
        if label is not None:
            self._nodes.labels[-1] = label
        if self.unclosed:
            self.unclosed[-1][1].append(size)

    def _add_node(self, size: int) -> None:
        self._nodes.sizes.append(size)
        self._nodes.labels.append(None)


@lru_cache(maxsize=1024)
def _label(text: str) -> str | None:
    return None if text in ("", NO_LABEL) else plain_label(text)
