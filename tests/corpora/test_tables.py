import gzip
import json
import zipfile
from collections import Counter
from io import BytesIO

import pytest

from seqmill.data.corpora import FORMATS
from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.parallel.table import ParallelTable, Tsv
from seqmill.data.corpora.splits import ParsedSplit, write_split
from seqmill.errors import UserError
from tests.corpora.samples import parquet
from tests.sounds import audio_file, tone

PAIRS = [('Say "hi", twice', "Grüß 😀"), ("1984", ""), ("b c", "y")]
ROWS = [{"id": n, "translation": {"en": en, "de": de or None}} for n, (en, de) in enumerate(PAIRS)]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
NESTED = {"source_column": "translation.en", "target_column": "translation.de"}


@pytest.fixture
def read(write, read_pairs):
    return lambda content, **keys: read_pairs("parallel-table", file=write("a", content), **keys)


@pytest.fixture
def parse(tmp_path):
    def parse_part(part, filtered=True):
        write_split([part], tmp_path / "split", filtered=filtered)
        return ParsedSplit(tmp_path / "split", part.item)

    return parse_part


TABLES = {
    "JSON lines": LINES,
    "Windows": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "NaN": LINES.replace("null", "NaN").replace('"id": 0', '"id": -Infinity'),
    "half an emoji": LINES.replace('"y"', '"y\\ud83d"'),
    "a number": LINES.replace('"1984"', "1984"),
    "joined files": LINES.replace("\n", "\n\ufeff", 1),
    "a list": json.dumps(ROWS),
    "an indented list": json.dumps(ROWS, indent=2).replace('"y"', '"y\\udc00"'),
    "as jq prints": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "Parquet": parquet(ROWS, row_group_size=2),
    "packed Parquet": gzip.compress(parquet(ROWS)),
    "CSV": 'translation.en,translation.de\n"Say ""hi"", twice",Grüß 😀\n1984,\n,\nb c,y\n',
    "joined CSV": 'translation.en;translation.de\n"Say ""hi"", twice";Grüß 😀\n1984;\n'
    "\ufefftranslation.en;translation.de\nb c;y\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_every_kind_of_table_reads_alike(read, name):
    assert read(TABLES[name], **NESTED) == PAIRS


@pytest.mark.parametrize("block_bytes", [61, 64, 97])
def test_a_list_is_streamed_whatever_a_block_ends_in(read, monkeypatch, block_bytes):
    monkeypatch.setattr("seqmill.files.lines.BLOCK_BYTES", block_bytes)
    assert read(json.dumps(ROWS * 20), **NESTED) == PAIRS * 20
    broken = json.dumps(ROWS * 20, indent=1).replace('"b c"', "b c").replace("b c", '"b c"', 19)
    line = broken[: broken.rindex("b c")].count("\n") + 1
    with pytest.raises(UserError, match=rf"line {line}: this is not valid JSON \(.* column 10\)"):
        read(broken, **NESTED)


@pytest.mark.parametrize("name", ["JSON lines", "Parquet"])
def test_a_nested_column_is_found_by_its_last_name_and_a_wrong_one_is_named(read, name):
    assert read(TABLES[name], source_column="EN", target_column="de") == PAIRS
    with pytest.raises(UserError, match=r"no `translation.fr` \(`target_column`\). Did you mean"):
        read(TABLES[name], source_column="en", target_column="translation.fr")
    with pytest.raises(UserError, match="`translation` must be one text"):
        read(TABLES[name], source_column="translation", target_column=None)


@pytest.mark.parametrize("name", ["JSON lines", "a list", "an indented list", "Parquet"])
def test_a_table_that_is_cut_short_is_never_read_in_part(write, parse, name):
    part = ParallelTable(file=write("a", TABLES[name][:-12]), filters={"max_broken": 1}, **NESTED)
    with pytest.raises(UserError, match=r"cut short|not valid JSON"):
        parse(part)


@pytest.mark.parametrize("name", ["train-*", "", "**/train-*"])
def test_several_files_by_a_pattern_or_a_folder(write, read_pairs, name):
    write("set [1]/train-1.parquet", parquet(ROWS[1:])), write("set [1]/README.md", "# A set")
    folder = write("set [1]/train-0.jsonl", json.dumps(ROWS[0])).parent
    assert read_pairs("parallel-table", file=folder / name, **NESTED) == PAIRS
    with pytest.raises(UserError, match="no file matches"):
        read_pairs("parallel-table", file=folder / "test-*", **NESTED)


def test_a_folder_of_several_splits_is_warned_of(write, parse):
    write("set/test.jsonl", LINES)
    parsed = parse(ParallelTable(file=write("set/train.jsonl", LINES).parent, **NESTED))
    assert parsed.summary["warnings"] == ["one part reads files of different splits: test, train"]


@pytest.mark.parametrize(
    ("content", "target"),
    [("source\ta\tb\ns\tx\ty\n", ["a", "b"]), ('{"source": "s", "target": ["x", "y"]}', "target")],
)
def test_several_references_in_columns_or_in_a_cell(write, parse, content, target):
    parsed = parse(ParallelTable(file=write("a", content), target_column=target), filtered=False)
    assert [pair.references for pair in parsed] == [("x", "y")]


def test_a_pair_with_one_reference_is_stored_as_two_fields():
    pairs = [Pair("a"), Pair("a,[]]\n", "b"), Pair.of("a", "b", "c")]
    assert Pair.encode_lines(pairs) == b'["a",null]\n["a,[]]\\n","b"]\n["a","b",["c"]]\n'


@pytest.mark.parametrize("header", ["en\tde", "English\tGerman", "en_US\tde-DE", "src\ttrg"])
def test_an_evident_header_is_no_pair(write, parse, header):
    file = write("a", f"{header}\nyes\tja\n")
    parsed = parse(Tsv(file=file))
    assert list(parsed) == [Pair("yes", "ja")]
    assert ("warnings" in parsed.summary) == (header != "src\ttrg")
    assert len(parse(Tsv(file=file, header=False))) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "101\tyes\t901\tja\n102\tno\t902\tnein\n",
            "only numbers.*column: 2` and `target_column: 4",
        ),
        (
            "src\tsrc_prompt\ttrg\nyes\t<en>\tja\n",
            "header.*is 2, which is `src_prompt` and not `trg`",
        ),
    ],
)
def test_default_columns_that_are_evidently_wrong_are_refused(write, read_pairs, content, message):
    with pytest.raises(UserError, match=message):
        read_pairs("tsv", file=write("a", content))


def test_a_column_of_numbers_is_a_side_only_if_it_is_named(write, read_pairs):
    file = write("a", "1\tone\n2\ttwo\n")
    with pytest.raises(UserError, match=r"only numbers.*column: 2` and `target_column: null"):
        read_pairs("tsv", file=file)
    pairs = read_pairs("parallel-table", file=file, source_column=1, target_column=2)
    assert pairs == [("1", "one"), ("2", "two")]


@pytest.mark.parametrize("content", [LINES, "yes\tja\n"])
def test_a_table_is_not_taken_for_both_sides_or_for_a_manifest(write, read_pairs, content):
    file = write("a", content)
    with pytest.raises(UserError, match="`format: parallel-table`"):
        read_pairs("parallel-text", source=file, target=file)
    with pytest.raises(UserError, match="`format: audio-table`"):
        read_pairs("audio-manifest", manifest=file)


def test_a_spreadsheets_first_quoted_cell_may_come_late(write, read_pairs):
    content = "a\tx\n" * 1500 + '"Say ""hi"""\ty\nb\tz\n'
    assert read_pairs("tsv", file=write("a", content))[1500:] == [('Say "hi"', "y"), ("b", "z")]


GOOD_ROWS = {
    "parallel-table": ("source\ttarget\n", "a\tb\n", "a\n"),
    "labelled-sentences": ("", '{"text": "a", "label": 1}\n', '{"text": "a", "lab\n'),
    "conversations": ("", '["a", "b"]\n', '{"chat": 1}\n'),
}


@pytest.mark.parametrize("name", GOOD_ROWS)
def test_broken_records_leave_training_up_to_a_share_and_are_else_all_named(
    write, parse, caplog, name
):
    def part(good_rows, **keys):
        header, good, broken = GOOD_ROWS[name]
        content = header + good + (broken + good) * 2 + good * (good_rows - 3)
        return FORMATS[name](file=write("a", content), **keys)

    caplog.set_level("INFO")
    summary = parse(part(198)).summary
    assert (summary["items"], summary["dropped"]) == (198, {"broken record": 2})
    assert caplog.text.count("a, line ") == 2
    both = r"\n.*a, line [23]: .*\n.*a, line [45]: "
    with pytest.raises(UserError, match=r"2 of 199 records .*`filters.max_broken`.*" + both):
        parse(part(197))
    with pytest.raises(UserError, match="Nothing is dropped from a dev or test set.*" + both):
        parse(part(198), filtered=False)
    assert len(parse(part(3, filters={"max_broken": 0.4}))) == 3


def test_a_file_of_nothing_but_broken_records_is_not_read_to_its_end(write, parse):
    with pytest.raises(UserError, match=r"(?s)1,000 of 1,001 records.*and 900 more"):
        parse(Tsv(file=write("a", "a\tb\n" + "a\n" * 5000)))


def spreadsheet():
    with zipfile.ZipFile(file := BytesIO(), "w") as archive:
        archive.writestr("[Content_Types].xml", ""), archive.writestr("xl/workbook.xml", "")
    return file.getvalue()


OTHER_KINDS = {
    "a Parquet table.*`parallel-table`": parquet(ROWS),
    "an audio file": audio_file(tone(440, 0.1)),
    "spreadsheet.*CSV": spreadsheet(),
    "binary data": bytes(range(256)),
    "git lfs pull": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "a web page": "<!DOCTYPE html>\n<html><head><title>Sign in</title></head></html>\n",
    "format: tmx": '<?xml version="1.0"?>\n<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n<tmx version="1.4">',
    "format: xliff": '<?xml version="1.0"?>\n<!-- a job -->\n<xliff version="1.2">',
    "format: wmt-xml": '<dataset id="a">\n<doc>\n<src lang="en">',
    "format: wmt-sgml": '<srcset setid="a">\n<doc docid="a">',
    "format: gettext": '# A comment\nmsgid ""\nmsgstr ""\n',
}


@pytest.mark.parametrize("message", OTHER_KINDS)
def test_a_file_of_another_kind_is_named(write, message):
    file = write("a", OTHER_KINDS[message])
    readers = {
        "parallel-text": {"source": file},
        "tsv": {"file": file},
        "tmx": {"file": file, "source_language": "en", "target_language": "de"},
        "xliff": {"file": file},
        "wmt-xml": {"file": file},
        "wmt-sgml": {"source": file},
    }
    for name, keys in readers.items():
        if message != f"format: {name}" and not (name == "tsv" and "Parquet" in message):
            with pytest.raises(UserError, match=message):
                list(FORMATS[name](**keys, encoding="latin-1").read(Counter()))


def warnings_of(format_name, **keys):
    workspace = Workspace()
    list(FORMATS[format_name](**keys).read_in(workspace))
    return " ".join(workspace.warnings)


def test_hidden_labels_are_noticed_before_training(write):
    hidden = write("hidden.csv", "text,label\ngood,-1.0\nbad,-1\n")
    assert "`label_column: null`" in warnings_of("labelled-sentences", file=hidden)
    with pytest.raises(UserError, match="every rating is -1"):
        warnings_of("labelled-sentences", file=hidden, bins=[2.5])
    signed = write("signed.csv", "text,label\nbad,-1\ngood,1\nawful,-1\n")
    assert not warnings_of("labelled-sentences", file=signed, bins=[0])


@pytest.mark.parametrize(
    ("start", "remedy"), [("eng\tdeu", "source_column: 3"), ("1.24", "source_column: 2")]
)
def test_scores_and_language_codes_are_not_taken_for_sentences(write, start, remedy):
    rows = "".join(f"{start}\t{n} cats\t{n} Katzen\n" for n in range(4))
    with pytest.raises(UserError, match=remedy):
        warnings_of("tsv", file=write("a.tsv", rows))


def test_a_list_of_words_is_not_taken_for_references(read):
    words = '{"source": "I am here", "target": ["Ich", "bin", "hier"]}\n'
    with pytest.raises(UserError, match=r"line 1: .*single words.*`target_lists: words`"):
        read(words)
    assert read(words, target_lists="words") == [("I am here", "Ich bin hier")]
    assert read(words, target_lists="references") == [("I am here", "Ich")]
    sentences = '{"source": "I am here", "target": ["Hier", "Bin da", "Da"]}'
    assert [target for _, target in read(words + sentences)] == ["Ich", "Hier"]
