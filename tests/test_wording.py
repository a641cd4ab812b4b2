import pytest

from seqmill.wording import counted


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ((0, "item"), "0 items"),
        ((1, "item"), "1 item"),
        ((1200, "item"), "1,200 items"),
        ((1, "job is", "jobs are"), "1 job is"),
        ((2, "job is", "jobs are"), "2 jobs are"),
    ],
)
def test_a_noun_agrees_with_its_number(arguments, phrase):
    assert counted(*arguments) == phrase
