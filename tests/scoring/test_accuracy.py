"""Accuracy of another system's outputs, however they spell the classes."""

import pytest

from seqmill.data.classes import write_classes
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.errors import UserError
from seqmill.scoring.classification import score_trees


@pytest.fixture
def accuracy(tmp_path):
    def of(outputs, labels):
        write_classes(tmp_path, ["bad", "schön"], None, {"root": [1, 1], "all": [1, 1]})
        (tmp_path / "hyp").write_text("".join(f"{line}\n" for line in outputs), encoding="utf-8")
        trees = [Tree.of_sentence("so it is", label, "") for label in labels]
        scores = score_trees(trees, tmp_path, None, {"classes": tmp_path}, tmp_path)
        return scores["root_accuracy"]["value"]

    return of


def test_a_class_in_another_case_or_encoding_is_that_class(accuracy):
    outputs, labels = ["scho\u0308n", "BAD", "bad", "schon"], ["schön", "bad", "Bad", "schön"]
    assert accuracy(outputs, labels) == 75


def test_outputs_that_name_no_class_are_refused(accuracy):
    with pytest.raises(UserError, match="no output is a class: they have `0`"):
        accuracy(["0", "1"], ["bad", "schön"])
