import bz2
import json
from collections import Counter

import pytest

from seqmill.data.corpora.dialogue.conversation import Conversation, ConversationFilters
from seqmill.errors import UserError
from tests.corpora.samples import parquet
from tests.sounds import mirrored

TURNS = [["Hi 😀", "Hello there"], ["> Bye"]]
TRANSCRIPT = "> Hi 😀\n> Hello there\n\n> > Bye\n\n"


def as_messages(turns, role="role", text="content"):
    return [{role: "somebody", text: turn} for turn in turns]


def json_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(TURNS),
        json.dumps(TURNS, indent=2, ensure_ascii=False).encode("utf-16"),
        json.dumps({"conversations": TURNS}),
        json.dumps([{"conversations": as_messages(each, "from", "value")} for each in TURNS]),
        json.dumps(
            {
                "1": {"messages": [[{"text": "Hi"}, {"text": "😀"}], [{"text": "Hello\nthere "}]]},
                "2": {"messages": [[{"text": "> Bye\ud83d", "sender": "somebody"}]]},
            }
        ),
        json_lines(TURNS),
        "\ufeff\n" + json_lines(map(as_messages, TURNS)).replace("\n", "\r\n\r\n").rstrip(),
        bz2.compress(json_lines({"dialog": each} for each in TURNS).encode()),
        json_lines(
            {"messages": [{"role": "system", "content": "Be kind"}, *as_messages([*each, None])]}
            for each in TURNS
        ),
    ],
    ids=range(9),
)
def test_the_usual_shapes_of_json(read_turns, write, content):
    assert read_turns("conversations", file=write("log", content)) == TURNS


def test_only_what_people_said_becomes_a_turn(read_turns, write, skipped):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "tide"}}]}
    parts = [
        {"type": "tool_result", "content": "6"},
        {"type": "image_url", "image_url": {"url": "a.png"}},
        {"type": "text", "text": "When?"},
    ]
    chats = [
        [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": parts},
            call,
            {"role": "tool", "content": '{"hour": 6}'},
            {"role": "assistant", "content": "At six."},
        ],
        [
            {"from": "System", "value": "Be kind."},
            {"from": "human", "value": "When?"},
            {"from": "function_call", "value": "{}"},
            {"from": "observation", "value": "{}"},
            {"from": "gpt", "value": "At six."},
        ],
    ]
    file = write("log", json_lines({"messages": chat} for chat in chats))
    assert read_turns("conversations", file=file) == [["When?", "At six."]] * 2
    reasons = "system message", "tool call", "tool result", "part of a message that is no text"
    assert skipped == dict.fromkeys(reasons, 2)


def test_conversations_in_tables(read_turns, write):
    rows = [{"id": 1, "messages": as_messages(turns)} for turns in TURNS]
    assert read_turns("conversations", file=write("a", parquet(rows))) == TURNS
    assert read_turns("conversations", file=write("a", 'dialog\n"[""a"", ""b""]"\n')) == [
        ["a", "b"]
    ]
    for content in ("answer,question\nb,a\n", '{"question": "a", "answer": "b"}'):
        keys = {"file": write("a", content), "turn_columns": ["question", "answer"]}
        assert read_turns("conversations", **keys) == [["a", "b"]]


@pytest.mark.parametrize("only", [TURNS[0], as_messages(TURNS[0])])
@pytest.mark.parametrize("key", [None, "messages", "conversations"])
def test_a_file_of_one_conversation(read_turns, write, only, key):
    file = write("log", json_lines([{key: only} if key else only]))
    assert read_turns("conversations", file=file) == TURNS[:1]


def test_a_document_may_be_longer_than_any_line(read_turns, write):
    file = write("log", json.dumps([{"turns": ["Hi"], "notes": "x" * 17_000_000}]))
    assert read_turns("conversations", file=file) == [["Hi"]]


@pytest.mark.parametrize(
    "content, message",
    [
        ('["a"]\n["b"]\n["c"\n', "log, line 3: this is not valid JSON .* column 5.*cut short"),
        ('[\n["a"],\n["b"]\n["c"]]', "log, line 4: .* column 1"),
        ('["a"]\n{"chat": ["b"]}', "line 2: a conversation must be.*messages"),
        ('[{"turns": ["a", {"said": "b"}]}]', "conversation 1, turn 2: a turn must be"),
        ('[{"turns": [["a", "b"], ["c", "d"]]}]', "turn 1"),
        ("[" * 100_000, "nested too deep"),
    ],
    ids=range(6),
)
def test_faults_in_json_are_placed(read_turns, write, content, message):
    with pytest.raises(UserError, match=message):
        read_turns("conversations", file=write("log", content))


@pytest.mark.parametrize(
    "content",
    [
        TRANSCRIPT,
        bz2.compress(TRANSCRIPT.encode()),
        TRANSCRIPT.replace("\n", " \r\n").rstrip().encode("utf-16"),
        "/r/chat\n>Hi 😀\n> Hello\u2028there\n>\n\n\n/r/chat\n> > Bye\n",
    ],
    ids=range(4),
)
def test_transcripts(read_turns, write, content):
    assert read_turns("transcript", file=write("output 1", content)) == TURNS
    assert "".join(Conversation(turns).transcript() for turns in TURNS) == TRANSCRIPT


def test_short_and_empty_files_among_transcripts_do_no_harm(read_turns, write, skipped):
    write("data/b", "")
    write("data/c", "> x\n" * 1001)
    found = read_turns("transcript", file=write("data/a", "> a").parent)
    assert found == [["a"], ["x"] * 1000, ["x"]]
    assert skipped == {"empty file": 1}


def test_text_that_is_no_transcript_is_refused(read_turns, write):
    with pytest.raises(UserError, match="line 2: it is not empty, and does not start with `> `"):
        read_turns("transcript", file=write("notes", "> a\nb\n"))


def test_filters():
    dropped, filters = Counter(), ConversationFilters(min_turns=2, drop_duplicates=True)
    kept = filters.apply(map(Conversation, [["a", "b"], ["a"], ["a", "b"], ["a b", "c"]]), dropped)
    assert [each.turns for each in kept] == [["a", "b"], ["a b", "c"]]
    assert dropped == {"too few turns": 1, "duplicate": 1}


@pytest.fixture
def read_cornell(read_turns, write):
    def read(texts, listed="['L1', 'L2']", encoding="utf-8"):
        rows = [f"L{n} +++$+++ u0 +++$+++ m0 +++$+++ ANN +++$+++{text}\n" for n, text in texts]
        write("zip/corpus/movie_lines.txt", "".join(rows).encode(encoding))
        row = f"u0 +++$+++ u2 +++$+++ m0 +++$+++ {listed}\n"
        return read_turns("cornell", folder=write("zip/movie_conversations.txt", row).parent)

    return read


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-8"])
def test_cornell_loses_no_character(read_cornell, skipped, encoding):
    texts = [(2, " Café… it’s ½ +++$+++ off"), (3, ""), (1, " ¿Qué?")]
    found = read_cornell(texts, "['L1', 'L3', 'L2']", encoding)
    assert found == [["¿Qué?", "Café… it’s ½ +++$+++ off"]]
    assert skipped == {"empty turn": 1}


@pytest.mark.parametrize(
    "texts, message",
    [
        ([(1, " a")], r"movie_conversations\.txt, line 1: .* has no line L2"),
        ([(1, " a"), (1, " b")], "line 2: an earlier line has the id L1"),
        ([(1, " a\nb")], r"line 2: found 1 field,"),
    ],
)
def test_faults_in_cornell_are_placed(read_cornell, texts, message):
    with pytest.raises(UserError, match=message):
        read_cornell(texts)


def test_the_published_cornell_files(read_turns):
    found = read_turns("cornell", folder=mirrored("movie_lines.txt").parent)
    assert found[1] == [
        "You're asking me out. That's so cute. What's your name again?",
        "Forget it.",
    ]
