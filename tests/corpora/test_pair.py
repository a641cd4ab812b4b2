import subprocess
import sys
from collections import Counter
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from seqmill.data.corpora import duplicates
from seqmill.data.corpora.parallel.pair import Pair, PairFilters
from seqmill.errors import UserError


def apply(pairs, **filters):
    dropped = Counter()
    kept = PairFilters(**filters).apply((Pair(*pair) for pair in pairs), dropped)
    return [(pair.source, pair.target) for pair in kept], dict(dropped)


def test_no_character_makes_an_input_two_lines():
    everything = "".join(map(chr, range(0x3000)))
    assert len(Pair.from_input(everything).source.splitlines()) == 1


def test_a_pair_gives_its_key_and_the_sides_it_has():
    assert Pair("a", "x").key() == "a"
    assert Pair("a", "x").texts() == {"source": "a", "target": "x"}
    assert Pair.from_input(" a\tb\u00a0c\n").texts() == {"source": "a b\u00a0c"}
    with pytest.raises(UserError, match="string"):
        Pair.from_input(["a"])


def test_by_default_only_pairs_with_an_empty_side_are_dropped():
    odd = [("a", "a"), ("a", "a"), ("<b>%s</b>", "x " * 500)]
    assert apply([("", "x"), *odd, ("a", "")]) == (odd, {"empty side": 2})


@pytest.mark.parametrize(
    ("filters", "good", "bad", "reason"),
    [
        ({"min_length": 2}, ("a b", "x y"), ("a b", "x"), "too short"),
        ({"max_length": 2}, ("a  b", "x y"), ("a b c", "x"), "too long"),
        ({"max_length": 2, "unit": "characters"}, ("ab", "你好"), ("ab", "你好吗"), "too long"),
        ({"max_ratio": 1.5}, ("a b", "x y z"), ("a b", "x"), "length ratio"),
        ({"drop_identical": True}, ("Name", "Name:"), ("Name", "name"), "identical sides"),
        ({"drop_markup": True}, ("a < b > c", "R&D; x"), ("a", "<b>x</b>"), "markup"),
        ({"drop_markup": True}, ("a", "x"), ("a&nbsp;b", "x"), "markup"),
    ],
)
def test_each_filter_counts_what_it_drops(filters, good, bad, reason):
    assert apply([good, bad], **filters) == ([good], {reason: 1})


def test_placeholders_are_told_from_prices_and_percentages():
    prose = [(text, "x") for text in ["$5 or US$ 6", "50% said", "10%iger", "100 % sure"]]
    holes = [(text, "x") for text in ["%s", "%(n)d", "%1$s", "%.2f", "{}", "${a}", "$a", "{{ a }}"]]
    assert apply(prose + holes, drop_placeholders=True) == (prose, {"placeholder": len(holes)})


def test_duplicates_of_the_pair_or_of_the_source():
    pairs = [("a b", "x"), ("a", "b x"), ("a b", "y"), ("a b", "x")]
    assert apply(pairs, drop_duplicates="pair") == (pairs[:3], {"duplicate pair": 1})
    assert apply(pairs, drop_duplicates="source") == (pairs[:2], {"duplicate source": 2})


def test_a_dropped_pair_does_not_hide_a_later_good_one():
    kept, _ = apply([("a", "a"), ("a", "x")], drop_duplicates="source", drop_identical=True)
    assert kept == [("a", "x")]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 60), min_size=30, max_size=150), st.integers(1, 9))
def test_duplicates_are_dropped_as_a_set_would_drop_them(numbers, batch_items):
    pairs = [(str(number), "x") for number in numbers]
    with mock.patch.object(duplicates, "BATCH_ITEMS", batch_items):
        kept, dropped = apply(pairs, drop_duplicates="pair")
    assert kept == list(dict.fromkeys(pairs))
    assert sum(dropped.values()) == len(pairs) - len(kept)


def test_lengths_that_leave_no_room_are_refused():
    with pytest.raises(ValidationError, match="every pair would be dropped"):
        PairFilters(min_length=5, max_length=4)


def test_the_registry_imports_nothing_heavy():
    script = (
        "import sys, seqmill.data.corpora; print({'numpy', 'torch', 'requests'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"
