"""Fine-grained and binary accuracy, at roots and at all labelled nodes."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.classes import Classes
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.tables.labels import plain_label
from seqmill.data.part import Assets
from seqmill.errors import UserError
from seqmill.files.atomic import write_text
from seqmill.files.lines import read_lines
from seqmill.scoring.accuracy import Accuracy, confusion_matrices
from seqmill.scoring.decoded import read_outputs
from seqmill.wording import counted

log = logging.getLogger(__name__)

SCOPES = {"root": slice(-1, None), "all": slice(None)}


class _Scope:
    """The counts of one kind of node."""

    def __init__(self, name: str, classes: Classes) -> None:
        self.nodes, self._classes = SCOPES[name], classes
        in_training = np.array(classes.counts[name])
        self.fine = Accuracy(classes.names[in_training.argmax()])
        self.binary = Accuracy(int(classes.polarity_of(in_training)))
        self.confusions = Counter[tuple[str, str]]()

    def add(self, tree: Tree, output: dict[str, list]) -> None:
        references = tree.labels[self.nodes]
        labels = zip(references, output["labels"][self.nodes], strict=True)
        decisions = [(reference, label) for reference, label in labels if reference is not None]
        self.fine.add(decisions)
        self.confusions.update(decisions)
        if "polarities" in output:
            sides = map(self._side, references)
            pairs = zip(sides, output["polarities"][self.nodes], strict=True)
            self.binary.add([(side, polarity) for side, polarity in pairs if side])

    def _side(self, label: str | None) -> int | str:
        """A label's polarity, or 0 if it has none. One that is no class equals no polarity."""
        polarity = self._classes.polarity(label) if label else 0
        return polarity if not polarity or label in self._classes.index else "no class"


def score_trees(
    trees: Iterable[Tree], decoded: Path, settings: object, assets: Assets, out: Path
) -> dict[str, dict[str, Any]]:
    classes, unlabelled = Classes(assets["classes"]), 0
    names, outputs = _outputs(decoded)
    scopes = {name: _Scope(name, classes) for name in names}
    for tree, output in zip(classes.respelled(trees), outputs, strict=True):
        output["labels"] = list(map(classes.spelling, output["labels"]))  # Another system's too.
        unlabelled += tree.labels[-1] is None
        for scope in scopes.values():
            scope.add(tree, output)

    scores = {}
    for name, scope in scopes.items():
        for metric, accuracy in (("accuracy", scope.fine), ("binary_accuracy", scope.binary)):
            if score := accuracy.score():
                scores[f"{name}_{metric}"] = score
    if not scores:
        raise UserError("no sentence has a label. To decode only, set `label_column: null`.")
    if not any(classes.counts["root"]):  # With no training data, no class is the majority.
        for score in scores.values():
            del score["baselines"]
    scores["root_accuracy"]["unlabelled"] = unlabelled
    if unlabelled:
        log.warning(
            f"{counted(unlabelled, 'sentence has', 'sentences have')} no label, and will be "
            "decoded but not scored"
        )
    references = {label for scope in scopes.values() for label, _ in scope.confusions}
    unknown = references - set(classes.names)
    if unknown == references:
        raise UserError(
            f"no label of this split is a class of the model: it has `{min(unknown):.50}`, where "
            f"training had {', '.join(classes.names[:10])}. If its labels are hidden, as GLUE "
            "hides them behind -1, set `label_column: null` (for trees, `labels: none`)."
        )
    answers = {answer for scope in scopes.values() for _, answer in scope.confusions}
    if answers.isdisjoint(references | set(classes.names)):
        raise UserError(
            f"no output is a class: they have `{min(answers):.50}`, where the corpus has "
            f"{', '.join(classes.names[:10])}. Write each output as the corpus names its label."
        )
    if unknown:
        log.warning(
            f"the model has no class for {counted(len(unknown), 'label')}, such as "
            f"`{min(unknown)}`, so it is wrong wherever such a label occurs"
        )
    confusions = {name: scope.confusions for name, scope in scopes.items()}
    write_text(out / "confusions.tsv", confusion_matrices(confusions, classes.names))
    return scores


def _outputs(decoded: Path) -> tuple[list[str], Iterator[dict[str, list]]]:
    """The scopes that can be scored, and each tree's output. Most systems give only roots."""
    if (decoded / "jsonl").exists():
        scopes = list(SCOPES) if (decoded / "trees").exists() else ["root"]
        return scopes, map(json.loads, read_lines(decoded / "jsonl"))
    lines = read_outputs(decoded)
    return ["root"], ({"labels": [plain_label(line)]} for line in lines)
