import pytest

from seqmill.data.text.words import split_words


@pytest.mark.parametrize(
    ("sentence", "words"),
    [
        ("It isn't O'Neil's best, is it?!", "It is n't O'Neil 's best , is it ? !"),
        ("I can’t—“really”…", "I ca n't -- `` really '' ..."),
        ('A "well-made" (U.S.) film.', "A `` well-made '' ( U.S. ) film ."),
        ("Mr. X paid $1,000.50 for 9/11.", "Mr. X paid $ 1,000.50 for 9/11 ."),
        ("-LRB- It 's 1\\/2 -RRB- , is n't it", "( It 's 1/2 ) , is n't it"),
        ("cafe\u0301 अच्छी फ़िल्म", "café अच्छी फ़िल्म"),
        ("好看ok👍🏽👍", "好 看 ok 👍🏽 👍"),
        (" \u00a0", ""),
    ],
)
def test_words_are_divided_as_in_the_treebank(sentence, words):
    assert split_words(sentence) == words.split()
