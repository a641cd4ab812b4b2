import gzip
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from seqmill.data.corpora.speech.manifest import Manifest
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ParsedSplit, write_split
from seqmill.engine.store.digests import sha256
from seqmill.errors import UserError
from seqmill.files.matrices import read_npy, to_npy

LINES = [
    {
        "audio_filepath": "audio/a.wav",
        "duration": 0.5,
        "text": " he\u0301llo\u2028there\0",
        "speaker": 7,
    },
    {"audio_filepath": "audio/b.wav", "duration": 2.0, "text": "", "speaker": "x"},
]


def jsonl(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


@pytest.fixture(autouse=True)
def corpus(write, wav):
    wav("set/audio/a.wav"), wav("set/audio/b.wav", 2)
    write("set/list", jsonl(LINES))


@pytest.mark.parametrize(
    "content",
    [
        jsonl(LINES),
        gzip.compress(jsonl(LINES).encode()),
        jsonl(LINES).replace("\n", "\r\n\r\n").encode("utf-16"),
        jsonl(LINES).replace("audio/", "set/audio/"),
        jsonl(LINES).replace("audio/", "audio\\\\").replace("0.5", '"0.5"'),
        json.dumps(LINES, indent=2),
    ],
    ids=["clean", "gzip", "Windows", "from the working directory", "backslashes", "a list"],
)
def test_ordinary_manifests_read_alike(read, write, content):
    found = read("audio-manifest", manifest=write("set/list", content))
    facts = [(each.id, each.text, each.speaker, each.duration_s) for each in found]
    assert facts == [("a", "héllo there", "7", 0.5), ("b", "", "x", 2.0)]


def test_members_of_archives_and_stretches_of_recordings(read, write):
    with tarfile.open("set/all.tar", "w") as archive:
        archive.add("set/audio", "./in")
    line = {"audio_filepath": "tar:all.tar#in/b.wav", "offset": 1, "duration": 0.25, "text": "a"}
    [found] = read("audio-manifest", manifest=write("set/list", jsonl([line])))
    assert (found.recording, found.start_s, found.duration_s) == ("b", 1, 0.25)


@pytest.mark.parametrize(
    "line, message",
    [
        ('{"audio_filepath": "audio/a.wav",', "line 3: .* Each line needs an object like"),
        ('{"path": "audio/a.wav"}', "line 3: .*audio_filepath"),
        ('{"audio_filepath": "audio/c.wav"}', "line 3: there is no file `audio/c.wav`"),
        ('{"audio_filepath": "audio/a.wav"}', "line 3: utterance `a` has no transcript"),
        (
            '{"audio_filepath": "list", "text": ""}',
            "line 3: utterance `list`: the audio is damaged",
        ),
    ],
)
def test_a_bad_line_is_named(read, write, line, message):
    with pytest.raises(UserError, match=message):
        read("audio-manifest", manifest=write("set/list", jsonl(LINES) + line))


def test_speakers_can_be_chosen_and_left_out(read, skipped):
    assert [each.id for each in read("audio-manifest", manifest="set/list", speakers=[7])] == ["a"]
    [rest] = read("audio-manifest", manifest="set/list", exclude_speakers=[7], transcribed=False)
    assert (rest.id, rest.text, skipped) == ("b", None, {"other speaker": 2})
    with pytest.raises(UserError, match=r"no speaker `xx`. Did you mean `x`"):
        read("audio-manifest", manifest="set/list", exclude_speakers=["xx"])


def test_a_speaker_is_found_in_another_form_if_only_one_fits(read, write):
    assert [each.id for each in read("audio-manifest", manifest="set/list", speakers=["007"])] == [
        "a"
    ]
    write("set/list", jsonl([LINES[0], {**LINES[1], "speaker": "07"}]))
    assert [each.id for each in read("audio-manifest", manifest="set/list", speakers=["07"])] == [
        "b"
    ]
    with pytest.raises(UserError, match="no speaker `007`"):
        read("audio-manifest", manifest="set/list", speakers=["007"])


@pytest.mark.parametrize(
    "filters, kept, dropped",
    [
        ({"min_duration": 0.5, "max_duration": 2}, "ab", {}),
        ({"min_duration": 0.6}, "b", {"too short": 1}),
        ({"max_duration": 1}, "a", {"too long": 1}),
    ],
)
def test_duration_filters_are_inclusive_and_counted(filters, kept, dropped):
    write_split(
        [Manifest(manifest="set/list", filters=filters, repeat=2)], Path("out"), filtered=True
    )
    split = ParsedSplit(Path("out"), Utterance)
    sounds = [Path(f"set/audio/{name}.wav").read_bytes() for name in kept * 2]
    assert [utterance.read() for utterance in split] == sounds
    assert split.summary["dropped"] == dropped


def test_moving_changes_neither_identity_nor_result_and_other_audio_changes_both(write, wav):
    def outcome(folder):
        part, out = Manifest(manifest=f"{folder}/list"), Path("out")
        shutil.rmtree(out, ignore_errors=True)
        write_split([part], out, filtered=True)
        return part.identity(sha256), {path.name: sha256(path) for path in out.iterdir()}

    before = outcome("set")
    shutil.move("set", "moved")
    write("moved/list", jsonl(LINES).replace("audio/", f"{Path.cwd()}/moved/audio/"))
    assert outcome("moved") == before
    wav("moved/audio/a.wav", 0.6)
    assert all(now != then for now, then in zip(outcome("moved"), before, strict=True))


def test_equal_transcripts_may_fall_into_different_splits_and_count_as_overlap(write):
    lines = [{**LINES[0], "id": number} for number in range(20)]
    part = Manifest(manifest=write("set/list", jsonl(lines)))
    for name, share in (("test", (0, 0.5)), ("train", (0.5, 1))):
        write_split([part], Path(name), filtered=True, share=share)
    test, train = (ParsedSplit(Path(name), Utterance) for name in ("test", "train"))
    assert test.overlap(train) == len(test) == 20 - len(train)


def test_files_of_one_name_are_different_recordings(read, write, wav):
    wav("set/other/a.wav")
    lines = [LINES[0], {**LINES[0], "audio_filepath": "other/a.wav"}]
    found = read("audio-manifest", manifest=write("set/list", jsonl(lines)))
    assert [utterance.recording for utterance in found] == ["a", "a~2"]


def test_an_offset_takes_rows_of_features(read, write):
    write("set/f.npy", to_npy(np.arange(1000.0)[:, None]))
    line = {"audio_filepath": "f.npy", "offset": 2, "duration": 1, "text": "a"}
    [found] = read("audio-manifest", manifest=write("set/list", jsonl([line])))
    assert read_npy(found.read())[:, 0].tolist() == list(range(200, 300))


def test_overlap_disregards_case_and_punctuation():
    assert Utterance("a", "Hello, there").key() == Utterance("b", "HELLO THERE").key()


def parsed(*manifests):
    write_split([Manifest(manifest=path) for path in manifests], Path("out"), filtered=False)
    return ParsedSplit(Path("out"), Utterance)


@pytest.mark.parametrize(
    ("stated", "taken", "warning"),
    [
        (1.95, 2, None),
        (0, 2, None),
        (1.6, 2, "not as"),
        (2000, 2, "not as"),
    ],
)
def test_a_duration_without_an_offset_cuts_nothing(write, stated, taken, warning):
    split = parsed(
        write("set/list", jsonl([{**LINES[1], "duration": stated, "snr": float("nan")}]))
    )
    assert [each.duration_s for each in split] == [taken]
    warnings = split.summary.get("warnings", [])
    assert [warning in each and "`b` has 2.00 s" in each for each in warnings] == [True] * bool(
        warning
    )


def test_ids_are_distinct_within_a_split(write):
    segments = [{**LINES[1], "offset": offset, "duration": 0.5} for offset in (0, 1, 1)]
    split = parsed(write("set/segments", jsonl(segments)), "set/list", "set/list")
    assert [each.id for each in split] == ["b", "b-1000", "b-1000~2", "a", "b~2", "a~2", "b~3"]
    assert [each.recording for each in split] == ["b", "b", "b", "a", "b~2", "a~2", "b~3"]
    assert split.summary["warnings"] == ["5 item(s) repeat an earlier id, and get a suffix to it"]


def test_nemos_tarred_sets(read, write):
    lines = [
        {"audio_filepath": "_data_a.wav", "shard_id": 0, "duration": 0.5, "text": "a"},
        {"audio_filepath": "_data_b-sub1.wav", "shard_id": 10, "offset": 0.5, "text": "b"},
    ]
    for line, name in zip(lines, "ab", strict=True):
        with tarfile.open(f"set/audio_{line['shard_id']}.tar", "w") as archive:
            archive.add(f"set/audio/{name}.wav", f"_data_{name}.wav")
        write(f"set/sharded_manifests/manifest_{line['shard_id']}.json", jsonl([line]))
    for manifest in (write("set/list", jsonl(lines)), "set/sharded_manifests/manifest_*.json"):
        found = [(each.id, each.duration_s) for each in read("audio-manifest", manifest=manifest)]
        assert found == [("_data_a", 0.5), ("_data_b-sub1", 1.5)]
    Path("set/audio_10.tar").unlink()
    with pytest.raises(UserError, match=r"line 2: there is no audio_10\.tar"):
        read("audio-manifest", manifest="set/list")
