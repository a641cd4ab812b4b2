import gzip
import json

import pytest
from pydantic import ValidationError

from seqmill.data.corpora.labelled.sentences import LabelledSentences
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.splits import ParsedSplit, write_split
from seqmill.errors import UserError

RATED = [("good , café ; yes", "2"), ("so so", "0")]
BINS = {"bins": [-0.5, 1]}
OBJECTS = [{"text": "good, café; yes", "label": 1.5}, {"label": "-0,75", "text": "so\nso"}]


@pytest.fixture
def read(write, skipped):
    def read_sentences(content, **keys):
        trees = LabelledSentences(file=write("a", content), **keys).read(skipped)
        return [(" ".join(tree.words), tree.labels[-1]) for tree in trees]

    return read_sentences


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ('text,label\n"good, café; yes",1.5\nso so,-0.75\n', {}),
        ('Reviews, May\n\nLabel;Text\r\n1,5;"good, café; yes"\r\n;\r\n−0,75;"so\r\nso"', {}),
        ('text,label\n"good, café; yes","1,5"\nso so, -.75\n'.encode("utf-16"), {}),
        ('My "best" films\ntext\tlabel\ngood, café; yes\t1.5\n"so\nso"\t-0.75\n', {}),
        ("1.5\tgood, café; yes\n-0.75\tso so\n", {"text_column": 2, "label_column": 1}),
        ("id|stars|text\n1|1.5|good, café; yes\n2|-7.5e-1|so so\n", {"label_column": "stars"}),
        ("text\tlabel\ngood, café; yes\t2\nso so\t-1".encode("cp1252"), {"encoding": "cp1252"}),
        (gzip.compress("\n\n".join(map(json.dumps, OBJECTS)).encode()), {}),
        (json.dumps(OBJECTS, indent=1), {}),
    ],
)
def test_ordinary_files_read_alike(read, content, keys):
    assert read(content, **keys, **BINS) == RATED


def test_a_rating_on_a_bound_falls_below_it(read):
    assert read("text,label\na,-0.5\nb,1\nc,1.01\n", **BINS) == [("a", "0"), ("b", "1"), ("c", "2")]


def test_labels_have_one_spelling(read):
    rows = read("text;label\na;4,0\nb;+4\nc; very  good\n")
    assert [label for _, label in rows] == ["4", "4", "very good"]
    assert read('{"text": 1984, "label": true}\n') == [("1984", "true")]


def test_a_sentence_gets_a_balanced_tree_with_a_label_at_its_root():
    tree = Tree.of_sentence("a b c d e", "1", "")
    assert (tree.sizes, tree.labels) == ([1, 1, 2, 1, 3, 1, 1, 2, 5], [*[None] * 8, "1"])


@pytest.mark.parametrize(
    ("filtered", "items", "dropped"), [(True, 1, {"no text": 1, "no label": 1}), (False, 3, {})]
)
def test_incomplete_rows_leave_training_only(write, tmp_path, filtered, items, dropped):
    part = LabelledSentences(file=write("a", "text,label\n,1\n,\nb,\nc,2\n"))
    write_split([part], tmp_path / "split", filtered=filtered)
    summary = ParsedSplit(tmp_path / "split", Tree).summary
    assert (summary["items"], summary["dropped"]) == (items, dropped)
    assert summary["skipped"] == {"blank row": 1}


def test_without_labels_every_line_is_an_item(read):
    rows = read("a, b\n\nc\n", text_column=1, label_column=None)
    assert rows == [("a , b", None), ("", None), ("c", None)]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("text,label\na,1\nb,2.5\n", {}, r"line 3: the label `2\.5` is a rating.*`bins"),
        ("text,label\na,n/a\n", BINS, "line 2: the rating `n/a` is not a number"),
        ("text,label\na,nan\n", BINS, "line 2: the rating `nan` is not a number"),
        ("text,label\na,1,5\n", BINS, "line 2: expected 2 columns.*found 3"),
        ("text,label,id\nwell,good,1,7\n", {}, "line 2: expected 3 columns.*found 4"),
        ("review,stars\na,1\n", {}, "header with `text` and `label`.*`text_column` and `label_c"),
        ('{"text": "a", "labels": 1}', {}, "line 1: there is no `label`.*Did you mean `labels`"),
        ('{"text": ["a"], "label": 1}', {}, "line 1: `text` must be one text"),
        ('{"text": "a", "label": 1}\n{"text": "b', {}, "line 2: .*needs an object like"),
        pytest.param("text,label\n" + "a " * 100_001 + ",1", {}, "line 2: .*100,000", id="long"),
    ],
)
def test_a_broken_row_names_its_line_and_the_remedy(read, content, keys, message):
    with pytest.raises(UserError, match=message):
        read(content, **keys)


def test_bounds_must_rise():
    with pytest.raises(ValidationError, match="above the one before"):
        LabelledSentences(file="a", bins=[2, 1])
