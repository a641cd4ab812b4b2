import codecs
import gzip

import pytest

from seqmill.data.corpora.labelled.brackets import bracketed
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.labelled.treebank import Treebank
from seqmill.data.corpora.splits import ParsedSplit, write_split
from seqmill.errors import UserError
from seqmill.files.archives import extract
from tests.corpora.test_published_parallel_corpora import mirrored

CLEAN = "(3 (2 It) (4 (2 's) (4 café)))\n(1 no)\n"
TREES = [Tree(["It", "'s", "café"], [1, 1, 1, 2, 3], [*"22443"]), Tree(["no"], [1], ["1"])]


@pytest.fixture
def read(write, skipped):
    return lambda content, **keys: list(Treebank(file=write("a", content), **keys).read(skipped))


def shown(tree):
    return bracketed(tree.words, tree.sizes, [label or "_" for label in tree.labels])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.rstrip().encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("é", "e\u0301"),
        "( (3\n  (2\tIt)\n  (4 (2 's)(4 café) )\n) ) (1.0 no)",
    ],
)
def test_ordinary_files_read_alike(read, content):
    assert read(content) == TREES


def test_a_no_break_space_parts_no_word(read):
    assert read("(2 (2 8\u00a01\\/2) (2 stars))")[0].words == ["8\u00a01/2", "stars"]


def test_brackets_have_one_spelling_in_trees_and_in_sentences(read):
    (tree,) = read("(2 (2 -LRB-) (2 (2 \\*\\*) (2 -rrb-)))")
    assert tree.words == ["(", "**", ")"] == Tree.from_input("(**)").words
    assert shown(tree) == "(2 (2 -LRB-) (2 (2 **) (2 -RRB-)))"


def test_a_tree_2000_deep_is_read_stored_and_written(write, tmp_path):
    deep = "(1 " * 2000 + "(2 a)" + " (3 b))" * 2000
    write_split([Treebank(file=write("a", deep))], tmp_path / "split", filtered=True)
    assert list(map(shown, ParsedSplit(tmp_path / "split", Tree))) == [deep]


@pytest.mark.parametrize(
    ("content", "labels", "binary"),
    [
        ("(1 (2 a) (3 b) (4 c))", "all", "(1 (2 a) (_ (3 b) (4 c)))"),
        ("(1 (2 (3 a)) (_ (4 b)))", "all", "(1 (2 a) (4 b))"),
        ("(1 a b (3 c))", "all", "(1 (_ a) (_ (_ b) (3 c)))"),
        ("(4 (NP (DT a) (NN b)) (VP (VB c)))", "root", "(4 (_ (_ a) (_ b)) (_ c))"),
        ("( ( a b ) c )", "none", "(_ (_ (_ a) (_ b)) (_ c))"),
    ],
)
def test_other_trees_are_made_binary(read, content, labels, binary):
    assert list(map(shown, read(content, labels=labels))) == [binary]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("(1 a)\n(1 (2 a) (2 b)\n(1 c))\n", r"line 2: a `\(` of this tree is never closed"),
        ("(1 a)\n(1 (2 a)", r"line 2: a `\(` of this tree is never closed"),
        ("(1 a)\n(1 b))\n", r"line 2: `\)` is outside any tree"),
        ("a sentence\n", "line 1: `a` is outside.*`labelled-sentences`"),
        ("(1 (2 a) (3))", r"line 1: `\(3\)` holds no word"),
        ("(1 a)\n( 2 b)", "line 2: the root has no label"),
        pytest.param("(" * 100_001, "line 1: .*limit of 100,000", id="deep"),
    ],
)
def test_a_broken_tree_names_its_line(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("(_ (_ a) (_ b))", "a b"),
        ("(S (X a) (X b))", "a b"),
        ("(2 a)", "a"),
        ("(really) good", "( really ) good"),
        ("(a good film)", "( a good film )"),
        ("(3 stars) fine (I think)", "( 3 stars ) fine ( I think )"),
    ],
)
def test_an_input_is_a_tree_or_a_sentence(given, words):
    assert Tree.from_input(given).words == words.split()


@pytest.mark.parametrize("given", ["(1 (2 a) (2 b)", "(1 (2 a)) (1 (2 b))", 3])
def test_a_broken_input_is_refused(given):
    with pytest.raises(UserError, match="input"):
        Tree.from_input(given)


def test_the_stanford_sentiment_treebank(tmp_path, skipped):
    files = extract(mirrored("trainDevTestTrees_PTB.zip"), "trees", tmp_path)
    dev, test, train = (list(Treebank(file=file).read(skipped)) for file in files)
    assert (len(train), len(dev), len(test)) == (8544, 1101, 2210)
    assert sum(len(tree.labels) for tree in train) == 318_582
    assert {label for tree in train for label in tree.labels} == set("01234")
