import json

import pytest

from seqmill.data.corpora.labelled.sentences import LabelledSentences
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.splits import ITEMS, ParsedSplit, write_split
from seqmill.errors import UserError
from seqmill.settings import checked

PAIRS = "s1\ts2\tlabel\nThe shop shuts.\tIt closes\t1\nIt rained.\t\t0\n"


@pytest.fixture
def parsed(write, tmp_path):
    def parse(content, filtered=False, **keys):
        part = LabelledSentences(file=write("a", content), **keys)
        write_split([part], tmp_path / "out", filtered=filtered)
        return list(ParsedSplit(tmp_path / "out", Tree))

    return parse


def test_an_item_keeps_its_text_as_written(parsed):
    texts = [
        "Loved it :-) <3",
        "See https://a.org @sam",
        "很好看。",
        "It’s €5…",
        "is n't .",
        "a\nb",
    ]
    trees = parsed("".join(json.dumps({"text": text, "label": 1}) + "\n" for text in texts))
    assert [tree.sentences() for tree in trees] == [(text,) for text in texts]
    assert [tree.as_json()["text"] for tree in trees] == texts
    assert [Tree.from_input(text).sentences() for text in texts] == [(text,) for text in texts]


def test_padding_is_no_part_of_the_text():
    assert Tree.of_sentence("\ufeff Good! \0", None, "").sentences() == ("Good!",)


def test_text_that_the_words_already_tell_is_not_stored_again(parsed, tmp_path):
    [tree] = parsed("text,label\nso good,1\n")
    assert tree.sentences() == ("so good",)
    assert (tmp_path / "out" / ITEMS).read_text() == '[["so","good"],[1,1,2],[null,null,"1"]]\n'


def test_a_treebanks_words_become_running_text():
    assert Tree.from_input("(1 (1 is) (1 (1 n't) (1 .)))").sentences() == ("isn't.",)


def test_a_pair_holds_both_sentences_and_its_root_joins_their_trees(parsed):
    first, second = parsed(PAIRS, text_column=["s1", "s2"])
    assert first.sentences() == ("The shop shuts.", "It closes")
    assert first.as_json() == {
        "text": "The shop shuts.",
        "second_text": "It closes",
        "label": "1",
        "tree": "(1 (_ (_ (_ The) (_ shop)) (_ (_ shuts) (_ .))) (_ (_ It) (_ closes)))",
    }
    assert second.sentences() == ("It rained.", "")


def test_a_training_pair_needs_both_texts(parsed):
    assert len(parsed(PAIRS, filtered=True, text_column=["s1", "s2"])) == 1


@pytest.mark.parametrize("given", [("a", "b c"), ["a", "b c"], '["a", "b c"]'])
def test_a_pair_is_an_input(given):
    assert Tree.from_input(given).sentences() == ("a", "b c")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"text_column": ["a", "b", "c"]}, "text_column: name one column, or two for pairs"),
        ({"label_column": ["a", "b"]}, "label_column: found .* the name or number of one column"),
    ],
)
def test_too_many_columns_get_one_message(keys, message):
    with pytest.raises(UserError, match=f"^{message}[^\n]*$"):
        checked(LabelledSentences, {"file": "a", **keys})
