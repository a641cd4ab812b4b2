import pytest
from pydantic import ValidationError

from seqmill.data.corpora.parallel.table import Tsv
from seqmill.errors import UserError

PAIRS = [('Say "hi", twice', "Grüß; zweimal"), ("b c", "y")]
NAMES = {"source_column": "English", "target_column": "German"}


@pytest.fixture
def read(write, read_pairs):
    return lambda content, **keys: read_pairs("tsv", file=write("a.tsv", content), **keys)


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ('Say "hi", twice\tGrüß; zweimal\nb c\ty\n', {}),
        ('Source\tTarget\r\nSay "hi", twice\tGrüß; zweimal\t\r\nb c\ty\t\r\n\t\t\r\n', {}),
        ('"Say ""hi"", twice"\tGrüß; zweimal\nb c\ty\n', {}),
        ('"Say ""hi"", twice"\tGrüß; zweimal\n"b\nc"\ty\n', {"quoted": True}),
        ('"Say ""hi"", twice",Grüß; zweimal\nb c,y\n', {"delimiter": ","}),
        (
            '1\tGrüß; zweimal\tSay "hi", twice\tnote\n2\ty\tb c\n',
            {"source_column": 3, "target_column": 2},
        ),
        (
            'Title\n\nid;german ;"English"\n1;"Grüß; zweimal";"Say ""hi"", twice"\n2;y;"b\r\nc"\n',
            NAMES,
        ),
    ],
)
def test_ordinary_tables_read_alike(read, content, keys):
    assert read(content, **keys) == PAIRS


def test_quotation_marks_in_published_tsv_are_text(read):
    pairs = [('"Stop', '"Halt'), ('now," she said.', "sofort."), ('"Yes"', '"Ja"')]
    assert read("".join(f"{source}\t{target}\n" for source, target in pairs)) == pairs


def test_empty_rows_and_cells_keep_their_place(read):
    assert read("a\t\n\n\ty\n") == [("a", ""), ("", ""), ("", "y")]


def test_a_table_without_references(read):
    assert read("1\ta\n2\tb\n", source_column=2, target_column=None) == [("a", None), ("b", None)]
    assert not Tsv(file="a.tsv", target_column=None).has_references


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("a\tx\nb\n", {}, "line 2: expected 2 columns.*found 1"),
        ("a\tx\nb\tc\ty\n", {}, "line 2: expected 2 columns.*found 3"),
        ("a;x\n", {}, "line 1.*`delimiter`"),
        ('English,German\na,x\n"b,y\nc,z\n', NAMES, "line 3: a quoted cell.*`quoted: false`"),
        ("en\tde\na\tx\n", NAMES, "header with `English` and `German`; line 1 is 'en"),
        ("English\tGerman\tgerman\n", NAMES, "several columns are named `German`"),
    ],
)
def test_a_broken_table_names_the_line_and_the_remedy(read, content, keys, message):
    with pytest.raises(UserError, match=message):
        read(content, **keys)


def test_columns_are_counted_from_one():
    with pytest.raises(ValidationError, match="counted from 1"):
        Tsv(file="a.tsv", source_column=0)
