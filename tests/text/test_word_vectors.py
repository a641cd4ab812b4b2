import gzip
import struct

import pytest

from seqmill.data.text.settings import VectorsJob
from seqmill.data.text.word_vectors import LINES_PER_BLOCK, WordVectors, store_vectors
from seqmill.errors import UserError

GLOVE = "the 0.5 -1\ncafé 2 2.5e-1\n# 3 4\n7 5 6\n"
VECTORS = {"the": [0.5, -1], "café": [2, 0.25], "#": [3, 4], "7": [5, 6], "The": None}


@pytest.fixture
def look_up(tmp_path):
    def vectors_of(content, words, **keys):
        (tmp_path / "given").write_bytes(content.encode() if isinstance(content, str) else content)
        store_vectors(VectorsJob(file=tmp_path / "given", **keys), {}, tmp_path)
        vectors = WordVectors(tmp_path)
        rows = {word: vectors.row(word) for word in words}
        return {w: None if row is None else vectors.table[row].tolist() for w, row in rows.items()}

    return vectors_of


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (GLOVE, {}),
        ("4 2\n" + GLOVE.replace("\n", " \n"), {}),
        ("\ufeff4 2\r\n" + GLOVE.replace("\n", "\r\n\r\n"), {}),
        (GLOVE.replace(" ", "\t").rstrip(), {}),
        (GLOVE.replace("é", "e\u0301") + "the 9 9\n", {}),
        (gzip.compress(GLOVE.encode()), {}),
        (GLOVE.encode("latin-1"), {"encoding": "latin-1"}),
    ],
)
def test_ordinary_files_read_alike(look_up, content, keys):
    assert look_up(content, VECTORS, **keys) == VECTORS


def test_words_may_hold_spaces(look_up):
    expected = {".": [1, 2], ". . .": [3, 4], "8\u00a01/2": [5, 6], "\x85": [7, 8]}
    content = "".join(f"{word} {x} {y}\n" for word, (x, y) in expected.items())
    assert look_up(content, expected) == expected


@pytest.mark.parametrize("word", [". . .", "route 66", "web 2.0", "1 000 000", ""])
@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("header", ["", "2 2\n"])
def test_the_last_fields_are_the_vector_on_any_line(look_up, word, place, header):
    lines = ["film 0.5 -1.5\n"]
    lines.insert(place, f"{word} 0.25 2\n")
    expected = {"film": [0.5, -1.5], word: [0.25, 2]}
    assert look_up(header + "".join(lines), expected) == expected


def test_brackets_and_quotation_marks_are_found_in_either_spelling(look_up):
    found = look_up('-LRB- 1 1\n( 2 2\n-rrb- 3 3\n" 4 4\n', ["(", ")", "``"])
    assert found == {"(": [2, 2], ")": [3, 3], "``": [4, 4]}


def test_rows_go_on_across_blocks(look_up):
    expected = {f"w{n}": [n, -n] for n in range(2 * LINES_PER_BLOCK + 1)}
    assert (
        look_up("".join(f"{w} {x} {y}\n" for w, (x, y) in expected.items()), expected) == expected
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GLOVE + "cut 1", "line 5: expected a word and 2 finite numbers, but found 1 after `cut`"),
        (GLOVE + "long 1 2 3", "line 5: .*found 3 after `long`"),
        (GLOVE + "long 0.1 0.2 0.3", "line 5: .*found 3 after `long`"),
        ("a 0.1 0.2\ncut 0.1", "line 2: .*found 1 after `cut`"),
        (GLOVE + "alone", "line 5: .*found 0 after `alone`"),
        (GLOVE + "a 1 nan", "line 5: .*found 0 after `nan`"),
        (GLOVE + "a 1e60 1", "line 5: .*found 1 after `1e60`"),
        ("the,0.5,1\n", "line 1: expected a word and its finite numbers"),
        ("5 2\n" + GLOVE, "announces 5 words, but 4 follow"),
        ("", "holds no word vectors"),
        (b"2 2\nthe " + struct.pack("<2f", 0.5, -1.25) + b"a \0\0", "cut short .* after 1 vector"),
        (b"2 2\nthe " + struct.pack("<2f", 0.5, -1.25), "announces 2 words, but 1 follows"),
        (struct.pack("<2i", 793712314, 12), "fastText model.*`.vec`"),
    ],
)
def test_a_broken_file_names_the_fault(look_up, content, message):
    with pytest.raises(UserError, match=message):
        look_up(content, [])


@pytest.mark.parametrize("line_end", [b"", b"\n"], ids=["gensim", "word2vec"])
def test_binary_vectors(look_up, monkeypatch, line_end):
    monkeypatch.setattr("seqmill.data.text.word_vectors.BLOCK_BYTES", 21)
    # The second has the bytes of a space and of a line feed in its numbers.
    vectors = {"the": [0.5, -1.25], "café": list(struct.unpack("<2f", b" \n ?\n \n@")), "a": [0, 1]}
    records = [f"{word} ".encode() + struct.pack("<2f", *each) for word, each in vectors.items()]
    content = b"4 2\n" + line_end.join([*records, b"cut\xc3 " + bytes(8), b""])
    assert look_up(gzip.compress(content), list(vectors)) == vectors
