"""Tables as pandas, SpeechBrain and spreadsheets write them, in every format that reads one."""

import json

import pytest

from seqmill.data.corpora import FORMATS
from seqmill.errors import UserError
from tests.corpora.samples import parquet
from tests.sounds import audio_file, tone

ROWS = [{"text": "good film", "label": 1}, {"text": "so so", "label": 0}]
LABELLED = [("good film", "1"), ("so so", "0")]
PAIRS = [("a b", "x"), ("c", "y")]
PAIR_ROWS = "a b\tx\nc\ty\n"


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def read(write, skipped):
    def read_items(name, content, **keys):
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        return list(FORMATS[name](file=write("table", content), **keys).read(skipped))

    return read_items


@pytest.fixture
def labelled(read):
    return lambda content, **keys: [
        (" ".join(tree.words), tree.labels[-1])
        for tree in read("labelled-sentences", content, **keys)
    ]


@pytest.fixture
def tsv(read):
    return lambda content, **keys: [(p.source, p.target) for p in read("tsv", content, **keys)]


@pytest.mark.parametrize("written", [json_lines, parquet])
def test_a_nested_field_is_not_taken_for_a_missing_column(labelled, written):
    table = written([{"text": "a", "user": {"label": "bot"}}] * 2)
    with pytest.raises(UserError, match=r"no `label` .* Did you mean `user\.label`"):
        labelled(table)
    assert labelled(table, label_column="user.label") == [("a", "bot")] * 2
    with pytest.raises(UserError, match="no `text`"):
        labelled(written([{"body": "a", "user": {"text": "bio"}}] * 2), label_column=None)


def test_a_first_row_without_its_label_does_not_choose_another_field(labelled):
    rows = [{"text": "a"}, *ROWS]
    with pytest.raises(UserError, match="line 1: there is no `label`"):
        labelled(json_lines(row | {"user": {"label": 7}} for row in rows))


@pytest.mark.parametrize("written", [json_lines, parquet])
def test_an_object_that_holds_all_columns_need_not_be_named(labelled, written):
    assert labelled(written([{"row": row, "user": {"label": 7}} for row in ROWS])) == LABELLED


@pytest.mark.parametrize("name", ["Review Text", "review-text", "REVIEW\xa0TEXT ", "review_text"])
@pytest.mark.parametrize("kind", ["CSV", "JSON", "Parquet"])
def test_a_column_is_found_in_any_form(labelled, kind, name):
    rows = [{name: row["text"], "label": row["label"]} for row in ROWS]
    tables = {
        "CSV": f"{name},label\ngood film,1\nso so,0\n",
        "JSON": rows,
        "Parquet": parquet(rows),
    }
    assert labelled(tables[kind], text_column="review text") == LABELLED


def test_a_name_with_two_readings_is_refused(labelled):
    with pytest.raises(UserError, match="several columns are named"):
        labelled("a b,a-b,label\nx,y,1\n", text_column="a_b")
    with pytest.raises(UserError, match="no `a_b`"):
        labelled([{"a b": "x", "a-b": "y", "label": 1}], text_column="a_b")


LAYOUTS = {
    "by id": {"u1": ROWS[0], "u2": ROWS[1]},
    "by column": {"text": ["good film", "so so"], "label": [1, 0], "about": "films"},
    "pandas' default": {"text": {"0": "good film", "1": "so so"}, "label": {"1": 0, "0": 1}},
    "pandas' split": {"columns": ["label", "text"], "data": [[1, "good film"], [0, "so so"]]},
    "in a wrapper": {"version": 1, "fields": [{"name": "text"}], "data": ROWS},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_table_in_one_json_object(labelled, read, name):
    assert labelled(LAYOUTS[name]) == labelled(json.dumps(LAYOUTS[name])) == LABELLED
    pairs = read("parallel-table", LAYOUTS[name], source_column="text", target_column="label")
    assert [(pair.source, pair.target) for pair in pairs] == LABELLED
    chats = read("conversations", LAYOUTS[name], turn_columns=["text", "label"])
    assert [tuple(chat.turns) for chat in chats] == LABELLED


@pytest.mark.parametrize("count", [1, 2, 30])
def test_a_rows_key_is_its_id(read, write, count):
    write("a.wav", audio_file(tone(440, 0.1)))
    table = {f"utt{n}": {"wav": "a.wav", "spk_id": "s1", "wrd": "ONE"} for n in range(count)}
    assert [(u.id, u.text) for u in read("audio-table", table)] == [(key, "ONE") for key in table]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"text": ["a", "b"], "label": [1]}, "`text` and `label` have different rows, 2 and 1"),
        ({"train": ROWS, "test": ROWS}, "several tables: train, test"),
        ({"columns": ["text", "label", "label"], "data": [["a", 1, 0]]}, "are named `label`"),
        ({"u1": {"txt": "a", "label": 1}}, "entry `u1`: there is no `text`.*`txt`"),
        (json.dumps(LAYOUTS["by id"]).replace("u2", "u1"), "two records have the key `u1`"),
    ],
)
def test_a_json_object_that_is_no_one_table_is_refused(labelled, table, message):
    with pytest.raises(UserError, match=message):
        labelled(table)


@pytest.mark.parametrize("column", [list, lambda chats: dict(enumerate(chats))])
@pytest.mark.parametrize("turn", [lambda role, text: text, lambda r, t: {"role": r, "content": t}])
def test_a_column_of_conversations(read, column, turn):
    chats = [["Hi", "Hello"], ["Bye", "See you"]]
    table = {"messages": column([list(map(turn, ("user", "assistant"), chat)) for chat in chats])}
    assert [chat.turns for chat in read("conversations", table)] == chats


@pytest.mark.parametrize(
    ("above", "keys"),
    [
        ("Phrases\t\n\t\n", {}),
        ("Phrases\nof May\n\n", {}),
        ("# Exported on Monday\n# by hand\n", {}),
        ("Phrases\t\nsource\ttarget\n", {}),
        ("Phrases\t\n\nLeft\tRight\n", {"header": True}),
        ("source\ttarget\n------\t------\n", {}),
    ],
)
def test_a_title_is_no_item(tsv, skipped, above, keys):
    assert tsv(above + PAIR_ROWS, **keys) == PAIRS
    assert skipped


def test_a_first_row_that_may_be_a_title_or_an_item_is_refused(tsv):
    with pytest.raises(UserError, match=r"line 1: 'Phrases' stands alone.*`header: false`"):
        tsv("Phrases\t\n" + PAIR_ROWS)
    assert tsv("Phrases\t\n" + PAIR_ROWS, header=False) == [("Phrases", ""), *PAIRS]


def test_a_header_is_known_by_its_label_column(labelled):
    table = "content\tlabel\ngood film\t1\nso so\t0\n"
    assert labelled(table, text_column=1, label_column=2) == LABELLED


def test_a_header_in_the_other_order_is_refused(tsv, labelled):
    with pytest.raises(UserError, match="`target` before `source`"):
        tsv("target\tsource\n" + PAIR_ROWS)
    assert tsv("source\ttarget\nx\ta\n", source_column=2, target_column=1) == [("a", "x")]
    with pytest.raises(UserError, match="`text_column` is 1, which is `label`"):
        labelled("label\ttext\n1\ta\n", text_column=1, label_column=2)


RATINGS = "text;label;year\na;4;2020\nb;5;2021\nc;4;2021\n"


@pytest.mark.parametrize("below", ["Total;13;", "Summe:;13,0;6062\n;;", "合计;13\nCount;3;3"])
def test_a_total_is_no_item(labelled, skipped, below):
    assert [text for text, _ in labelled(f"{RATINGS};;\n{below}\n")] == ["a", "b", "c"]
    assert skipped["total row"] == 1 + ("Count" in below)


def test_a_total_below_recordings_is_no_item(read, write):
    write("a.wav", audio_file(tone(440, 0.1)))
    assert len(read("audio-table", "audio,text,size\na.wav,one,5\na.wav,one,6\nTotal,,11\n")) == 2


def test_an_item_may_be_the_word_total(labelled, tsv):
    assert labelled(RATINGS + "Average;4;2020\n")[-1] == ("Average", "4")
    assert labelled(RATINGS + "Total;13;\nd;1;2020\n")[-2] == ("Total", "13")
    assert tsv(PAIR_ROWS + "Total\tGesamt\n")[-1] == ("Total", "Gesamt")
    with pytest.raises(UserError, match=r"line 5: 'Average;4,3;' may sum up the table"):
        labelled(RATINGS + "Average;4,3;\n", bins=[3])


def test_a_spreadsheets_error_is_no_class(labelled):
    with pytest.raises(UserError, match="line 3: the label `#N/A` is a spreadsheet's error"):
        labelled("text,label\na,good\nb,#N/A\n")
