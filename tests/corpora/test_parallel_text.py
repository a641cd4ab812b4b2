import pytest
from pydantic import ValidationError

from seqmill.data.corpora.parallel.parallel_text import ParallelText
from seqmill.errors import UserError


@pytest.fixture
def read(write, read_pairs):
    def read_sides(source, target, **keys):
        files = {"source": write("a.en", source), "target": write("a.de", target)}
        return read_pairs("parallel-text", **files, **keys)

    return read_sides


@pytest.mark.parametrize("mark", ["\r", "\t", "\u2028", "\u2029", "\x85", "\v", "\f", "\x1e", "\0"])
def test_a_break_inside_a_line_leaves_one_pair(read, mark):
    assert read(f"a{mark}b\n", "x\n") == [("a b", "x")]


def test_the_sides_may_be_saved_differently(read):
    source, target = "\ufeffa \r\nb\r\n\r\n\r\n", "ä\n\ufeffö".encode("utf-16")
    assert read(source, target) == [("a", "ä"), ("b", "ö")]


def test_one_encoding_setting_serves_a_latin_1_and_a_utf_8_side(read):
    source, target = "café\n", "grün\n".encode("latin-1")
    with pytest.raises(UserError, match=r"a\.de, line 1.*`encoding`"):
        read(source, target)
    assert read(source, target, encoding="latin-1") == [("café", "grün")]


def test_an_unknown_encoding_is_refused_with_the_settings():
    with pytest.raises(ValidationError, match="not a known text encoding"):
        ParallelText(source="a.en", encoding="ansi-ish")


def test_unequal_sides_give_both_counts_and_the_first_blank_line(read):
    message = r"a\.en has 2 lines.*a\.de has 3 lines, and its first blank line is line 2"
    with pytest.raises(UserError, match=message):
        read("a\nb\n", "x\n\ny\n")


def test_a_longer_source_is_refused_too(read):
    with pytest.raises(UserError, match=r"a\.en has 3 lines.*a\.de has 1 line,"):
        read("a\n\nb\n", "x\n")


def test_empty_lines_keep_their_place(read):
    expected = [("a", ""), ("", ""), ("", "y"), ("b", "z")]
    assert read("a\n\n\nb\n", "\n\ny\nz\n") == expected


def test_a_models_output_may_end_in_empty_lines(read):
    assert read("a\n\n\n", "x\ny\nz\n\n") == [("a", "x"), ("", "y"), ("", "z")]


def test_without_a_target_there_are_no_references(write, read_pairs):
    source = write("a.en", "a\n\nb\n\n")
    assert read_pairs("parallel-text", source=source) == [("a", None), ("", None), ("b", None)]
    assert not ParallelText(source=source).has_references
    assert ParallelText(source=source, target=source).has_references
