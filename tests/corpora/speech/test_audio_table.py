import json
from pathlib import Path

import pytest

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.speech.table import AudioTable
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ParsedSplit, write_split
from seqmill.engine.store.digests import sha256
from seqmill.errors import UserError
from tests.corpora.samples import parquet
from tests.sounds import audio_file, tone

TEXTS = ['"Come in, she said.', "We left."]
SOUNDS = [audio_file(tone(440, seconds)) for seconds in (0.5, 1)]
ROWS = list(zip("ab", TEXTS, SOUNDS, strict=True))

TABLES = {
    "Common Voice": "client_id\tpath\tsentence\tup_votes\tsegment\n"
    + "".join(f"s{name}\t{name}.wav\t{text}\t2\t\n" for name, text, _ in ROWS),
    "CSV": 'Speaker ID;File Name;transcription\nsa;clips/a.wav;"""Come in, she said."\n;;\n'
    "sb;clips\\b.wav;We left.\n",
    "JSON": json.dumps(
        [
            {"audio": {"path": f"set/clips/{n}.wav"}, "text": t, "speaker": f"s{n}"}
            for n, t, _ in ROWS
        ]
    ),
    "embedded": parquet(
        [
            {
                "path": "gone",
                "audio": {"bytes": b, "path": f"{n}.wav"},
                "text": t,
                "speaker_id": f"s{n}",
            }
            for n, t, b in ROWS
        ]
    ),
    "paths in Parquet": parquet(
        [
            {
                "audio": {"bytes": b if n == "a" else None, "path": f"{n}.wav"},
                "text": t,
                "speaker": f"s{n}",
            }
            for n, t, b in ROWS
        ]
    ),
}


@pytest.fixture(autouse=True)
def clips(write):
    for name, _, sound in ROWS:
        write(f"set/clips/{name}.wav", sound)


@pytest.mark.parametrize("name", TABLES)
def test_the_usual_tables_need_no_setting_and_their_audio_is_hashed(read, write, name):
    file = write("set/train", TABLES[name])
    found = [(u.id, u.text, u.read(), u.speaker) for u in read("audio-table", file=file)]
    assert found == [(*row, f"s{row[0]}") for row in ROWS]
    before = AudioTable(file=file).identity(sha256)
    write("set/clips/b.wav", SOUNDS[0])
    assert (AudioTable(file=file).identity(sha256) == before) == (name == "embedded")


def test_an_audio_folder_is_read_by_its_metadata(read, write):
    write("set/notes.txt", "Notes"), write("set/metadata.csv", TABLES["CSV"])
    assert [each.id for each in read("audio-table", file="set")] == ["a", "b"]
    write("set/validated.tsv", TABLES["Common Voice"])
    with pytest.raises(UserError, match=r"all of a Common Voice corpus.*`train\.tsv`"):
        read("audio-table", file="set")


def test_columns_by_number_and_stretches_of_a_recording(read, write):
    file = write("set/list", "b.wav;one;0;0,25\nb.wav;two;0,25;\n")
    keys = {"audio_column": 1, "text_column": 2, "start_column": 3, "end_column": 4}
    found = read("audio-table", file=file, delimiter=";", **keys)
    assert [(u.text, u.start_s, u.duration_s) for u in found] == [
        ("one", 0, 0.25),
        ("two", 0.25, 0.75),
    ]


def test_a_table_without_transcripts(read, write):
    file = write("set/list", "path\na.wav\n")
    assert [each.text for each in read("audio-table", file=file, transcribed=False)] == [None]
    with pytest.raises(UserError, match=r"header with `audio` and `text`.*`text_column`"):
        read("audio-table", file=file)


def test_a_downloaded_table_cannot_name_local_audio(write):
    file = write("download/list", TABLES["JSON"])
    with pytest.raises(UserError, match="a downloaded table names the local file"):
        list(AudioTable(file=file).read_in(Workspace(downloaded=(file,))))


def test_clips_that_are_empty_damaged_or_missing_are_all_named_or_dropped(write):
    write("set/clips/empty.mp3", ""), write("set/clips/cut.wav", SOUNDS[1][:3000])
    names = ["empty.mp3", "a.wav", "cut.wav", "gone.wav"]
    file = write("set/list", "path,text\n" + "".join(f"{name},yes\n" for name in names))
    with pytest.raises(UserError, match=r"(?s)3 of 4 .*`empty`.*`cut`.*`gone.wav`"):
        write_split([AudioTable(file=file)], Path("strict"), filtered=True)
    part = AudioTable(file=file, filters={"max_broken": 0.75})
    write_split([part], Path("out"), filtered=True)
    parsed = ParsedSplit(Path("out"), Utterance)
    assert [each.id for each in parsed] == ["a"] and parsed.summary["dropped"] == {
        "broken record": 3
    }
    before = part.identity(sha256)
    write("set/clips/gone.wav", SOUNDS[0])
    assert part.identity(sha256) != before
