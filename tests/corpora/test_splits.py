import logging
from itertools import count

import numpy as np
import pytest

from seqmill.data.corpora import splits
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.parallel.table import Tsv
from seqmill.data.corpora.splits import Destination, ParsedSplit, write_split
from seqmill.data.text.hashes import hash_texts, unit_interval
from seqmill.errors import UserError


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(Pair, "per_batch", 7)
    monkeypatch.setattr(splits, "_BLOCK_BYTES", 16)


@pytest.fixture
def part(write):
    names = (f"part{number}.tsv" for number in count())

    def build(pairs, **keys):
        rows = "".join(f"{source}\t{target}\n" for source, target in pairs)
        return Tsv(file=write(next(names), rows), **keys)

    return build


@pytest.fixture
def split(tmp_path):
    folders = (tmp_path / f"split{number}" for number in count())

    def build(*parts, filtered=True, share=None):
        write_split(parts, folder := next(folders), filtered=filtered, share=share)
        return ParsedSplit(folder, Pair)

    return build


def sources(parsed):
    return [pair.source for pair in parsed]


def test_parts_are_filtered_then_repeated_and_accounted_for(part, split, caplog):
    caplog.set_level(logging.INFO, "seqmill.data.corpora")
    rows = [("ä", "x"), ("ä", "x"), ("b", ""), ("c", "y"), ("d", "z")]
    parsed = split(
        part([("first", "w"), ("", "w")]),
        part(rows, filters={"drop_duplicates": "pair"}, repeat=3),
        part([("last", "w")]),
    )
    expected = ["first", *"äcd" * 3, "last"]
    assert sources(parsed) == sources(parsed) == expected
    assert len(parsed) == 11
    assert (parsed.folder / splits.KEYS).read_bytes() == hash_texts(expected).tobytes()
    assert parsed.summary["read"] == 8
    assert parsed.summary["dropped"] == {"empty side": 2, "duplicate pair": 1}
    assert [one["items"] for one in parsed.summary["parts"]] == [1, 9, 1]
    assert "part1.tsv: read 5, dropped 2 (empty side: 1, duplicate pair: 1), kept 3" in caplog.text


def test_nothing_is_dropped_from_a_test_set(part, split):
    rows = [("a", "a"), ("", "x"), ("a", "a"), ("b", "")]
    parsed = split(part(rows, filters={"drop_identical": True}), filtered=False)
    assert list(parsed) == [Pair(*row) for row in rows]
    assert parsed.summary["dropped"] == {}


def test_shares_divide_by_source_whatever_the_order(part, split):
    rows = [(f"sentence {number % 500}", f"Satz {number}") for number in range(1000)]
    shares = [(0, 0.1), (0.1, 0.2), (0.2, 1)]
    test, dev, train = (split(part(rows), share=share) for share in shares)

    assert sorted(sources(test) + sources(dev) + sources(train)) == sorted(s for s, _ in rows)
    assert 60 < len(test) < 140
    assert test.overlap(train) == dev.overlap(train) == test.overlap(dev) == 0
    assert test.summary["parts"][0]["other_splits"] == 1000 - len(test)
    assert sources(split(part(rows[::-1]), share=shares[0])) == sources(test)[::-1]


def test_the_hash_that_divides_corpora_never_changes():
    assert hash_texts(["", "a"]).tolist() == [0x2D06800538D394C2, 0xE6C632B61E964E1F]
    assert unit_interval(np.array([0, 2**64 - 1], np.uint64)).tolist() == [0, 1 - 2**-53]


def test_overlap_counts_test_items_whose_source_is_in_train(part, split):
    train = split(part([(source, "x") for source in "aabcdefg"], repeat=2))
    test = split(part([(source, "other") for source in "azagy"]), filtered=False)
    assert test.overlap(train) == 3


@pytest.mark.parametrize(
    ("rows", "share", "message"),
    [
        ([], None, "read 0, kept 0. Check the files"),
        ([("a", "")], None, r"dropped 1 \(empty side: 1\).*`filters`"),
        ([("a", "x")], (0, 0.01), "left 1 to other splits.*larger share"),
    ],
)
def test_an_empty_split_says_where_its_items_went(part, split, rows, share, message):
    with pytest.raises(UserError, match=f"no items. part0.tsv: .*{message}"):
        split(part(rows), share=share)


def test_one_pass_writes_each_split_as_a_pass_of_its_own_would(part, split, tmp_path):
    rows = [(f"sentence {number}", "Satz" * (number % 9)) for number in range(100)]
    repeated, shares = part(rows, repeat=2), [(0, 0.2), (0.2, 0.3, 0.9, 1), (0.3, 0.9)]
    once = repeated.model_copy(update={"repeat": 1})
    others = [Destination(tmp_path / "b", shares[1]), Destination(tmp_path / "c", shares[2], [2])]
    write_split([once], tmp_path / "a", filtered=True, share=shares[0], others=others)
    alone = [split(each, share=s) for each, s in zip((once, once, repeated), shares, strict=True)]
    for name, expected in zip("abc", alone, strict=True):
        for file in expected.folder.iterdir():
            assert (tmp_path / name / file.name).read_bytes() == file.read_bytes()
    assert len({source for each in alone for source in sources(each)}) == 88
