"""`trees`: bracketed trees, as the Stanford Sentiment Treebank has them."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from seqmill.data.corpora.labelled.brackets import parse_trees
from seqmill.data.corpora.labelled.tree import Tree, TreeFormat
from seqmill.errors import UserError
from seqmill.files.lines import read_lines
from seqmill.settings import File


class Treebank(TreeFormat):
    """Trees such as `(3 (2 It) (4 works))`. Those that are not binary are made so."""

    file: File
    """The trees. One that spans lines has its further lines indented."""
    labels: Literal["all", "root", "none"] = "all"
    """Which nodes' labels are classes. With `root`, the other labels may be a parser's categories.
    With `none`, the split is decoded but not scored."""

    @property
    def has_references(self) -> bool:
        return self.labels != "none"

    def read(self, skipped: Counter[str]) -> Iterator[Tree]:
        path = self.file.local
        for line, (words, sizes, labels) in parse_trees(read_lines(path, self.encoding), path):
            if self.has_references and labels[-1] is None:
                raise UserError(
                    f"{path}, line {line}: the root has no label. Write it right after the `(`, "
                    "with no space between, or set `labels: none`."
                )
            if self.labels != "all":
                labels = [*[None] * (len(labels) - 1), labels[-1] if self.has_references else None]
            yield Tree(words, sizes, labels)
