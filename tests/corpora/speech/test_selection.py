"""Times and channels select the same samples in every format, or are refused."""

import json
from pathlib import Path

import numpy as np
import pytest

from seqmill.data.corpora.speech.table import AudioTable
from seqmill.engine.store.digests import sha256
from seqmill.errors import UserError
from seqmill.files.audio import read_samples
from seqmill.files.matrices import to_npy
from tests.corpora.samples import parquet
from tests.sounds import RATE, audio_file

RAMP = np.arange(2 * RATE) / 2**15
"""Two seconds in which each sample tells its own position."""
MONO, STEREO = audio_file(RAMP), audio_file(np.stack([np.zeros_like(RAMP), RAMP], axis=1))


def samples_of(utterance):
    return read_samples(utterance.read(), RATE).tolist()


@pytest.fixture(params=["manifest", "CSV", "JSON", "Parquet"])
def row(request, read, write):
    def utterance(fields, sound=MONO, **keys):
        write("a.wav", sound)
        fields = {"audio_filepath": "a.wav", "text": "one", **fields}
        if request.param == "manifest":
            return read("audio-manifest", manifest=write("list", json.dumps(fields)), **keys)[0]
        content = {
            "CSV": lambda: "\n".join(";".join(map(str, r)) for r in (fields, fields.values())),
            "JSON": lambda: json.dumps(fields),
            "Parquet": lambda: parquet([{**fields, "audio_filepath": sound}]),
        }[request.param]()
        return read("audio-table", file=write("list", content), **keys)[0]

    return utterance


@pytest.mark.parametrize(
    "fields",
    [
        {"start": 0.5, "end": 1},
        {"duration": 0.5, "start": 4000, "stop": 8000},
        {"duration": 2.0, "start": 4000, "stop": 8000},
        {"start": 500, "end": 1000},
        {"start_ms": 500, "end_ms": 1000},
        {"start_sample": 4000, "end_sample": 8000},
        {"begin_time": "0:00.5", "end_time": "00:00:01,000"},
        {"start_time": "0,5", "duration": 0.5},
        {"offset": 0.5, "duration": 0.5},
        {"offset": 0.5, "end": 1},
        {"onset": 0.5, "offset": 1},
        {"onset": 0.5, "offset": 1, "duration": 0.5},
        {"start": 0.5, "dur": 0.5, "onset": 0.6},
        {"tmin": 0.5, "tmax": 1},
        {"startTime": 0.5, "endTime": 1},
        {"Begin Time (s)": 0.5, "End Time (s)": 1},
        {"Begin Time - msec": 500, "End Time - msec": 1000},
    ],
    ids=str,
)
def test_times_are_honoured_under_their_usual_names_and_units(row, fields):
    found = row(fields)
    assert (samples_of(found), found.start_s) == (RAMP[4000:8000].tolist(), 0.5)


@pytest.mark.parametrize(
    "fields",
    [
        {"begin_time": 310.25, "end_time": 312.3, "channel": "B"},
        {"start": 0.25, "end": 2.25, "channel": 1},
        {"start": 0, "stop": 16000, "duration": 2.0},
        {"start": 60000, "end": 62000},
        {"start": "", "end": "", "channel": "News at ten"},
    ],
    ids=str,
)
def test_a_clip_that_is_already_cut_stays_as_it_is(row, fields):
    found = row(fields)
    assert (found.read(), found.start_s, found.channel) == (MONO, 0, 0)


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"start": 0, "end": 1600}, "could be milliseconds or samples. Set `time_unit`"),
        ({"start": 30.5, "end": 31}, "its recording ends at 2 s.*`whole_files: true`"),
        ({"start": "", "end": 1.5}, "an end and no start"),
        ({"start": "0,500", "end": "1,900", "duration": 0.175}, "thousands separators"),
        ({"start": 1.5, "end": 1}, "before it starts"),
        ({"start": "Monday"}, "its start `Monday` is not a time"),
    ],
)
def test_unclear_times_are_refused_unless_files_are_taken_whole(row, fields, message):
    with pytest.raises(UserError, match=message):
        row(fields)
    assert row(fields, whole_files=True).read() == MONO


def test_the_unit_can_be_given(row):
    assert row({"start": 0, "end": 1600}, time_unit="samples").duration_s == 0.2
    assert row({"offset": 400, "duration": 1600}, time_unit="milliseconds").duration_s == 1.6


@pytest.mark.parametrize("channel", [1, "B", "right"])
def test_a_channel_is_honoured(row, channel):
    found = row({"channel": channel}, STEREO)
    assert (samples_of(found), found.channel) == (RAMP.tolist(), 1)


def test_a_channel_that_the_recording_lacks_is_refused(row):
    with pytest.raises(UserError, match="2 channels, counted from 0"):
        row({"channel": 2}, STEREO)


@pytest.mark.parametrize("keys", [{}, {"start_column": "start", "end_column": "stop"}])
def test_speechbrains_table_whose_first_row_settles_the_unit(read, write, keys):
    write("a.wav", MONO)
    rows = "ID,wav,start,stop,wrd\nu1,a.wav,4000,8000,one\nu2,a.wav,0,1600,two\n"
    part = AudioTable(file=write("list", rows), **keys)
    found = read("audio-table", file="list", **keys)
    assert [(u.recording, u.start_s, u.duration_s) for u in found] == [
        ("a", 0.5, 0.5),
        ("a", 0, 0.2),
    ]
    before = part.identity(sha256)
    write("list", rows.replace("1600", "1700"))
    assert part.identity(sha256) != before


def test_times_within_the_audio_column(read, write):
    write("a.wav", MONO)
    file = write("list", '{"wav": {"file": "a.wav", "start": 4000, "stop": 8000}, "wrd": "one"}')
    assert samples_of(read("audio-table", file=file)[0]) == RAMP[4000:8000].tolist()


def test_rows_that_share_a_recording_need_times(read, write):
    write("a.wav", MONO)
    file = write("list", "path,text,t0,t1\na.wav,one,0,1\na.wav,One!,0,1\na.wav,two,1,2\n")
    with pytest.raises(UserError, match=r"line 4: an earlier row gives .* another transcript"):
        read("audio-table", file=file)
    for keys, duration_s in (
        ({"start_column": "t0", "end_column": "t1"}, 1),
        ({"whole_files": True}, 2),
    ):
        assert [u.duration_s for u in read("audio-table", file=file, **keys)] == [duration_s] * 3


def test_only_one_row_may_run_to_the_end_of_its_recording(read, write):
    write("a.wav", MONO)
    rows = "a.wav,one,0.5,1\na.wav,two,1.5,\n"
    found = read("audio-table", file=write("list", f"path,text,start,end\n{rows}"))
    assert [each.duration_s for each in found] == [0.5, 0.5]
    with pytest.raises(UserError, match=r"line 3: an earlier row .* `end_column`"):
        read("audio-table", file=write("list", f"path,text,start,until\n{rows}"))


@pytest.mark.parametrize("row", ["manifest"], indirect=True)
def test_audio_is_never_cut_to_a_duration_alone(row):
    with pytest.raises(UserError, match=r'has 2.00 s, but its `duration` is 1 s.*"offset": 0'):
        row({"duration": 1})
    assert row({"duration": 1, "offset": 0}).duration_s == 1
    assert row({"duration": 1}, whole_files=True).read() == MONO


@pytest.mark.parametrize("row", ["manifest"], indirect=True)
def test_times_beyond_the_end_of_features_are_refused(row):
    with pytest.raises(UserError, match="its features end at 1 s"):
        row({"offset": 0.5, "duration": 2}, to_npy(np.ones((100, 2))))


def test_kaldis_two_sides_of_a_call(read, write):
    write("call.wav", STEREO), write("data/wav.scp", "c-A call.wav\nc-B call.wav")
    write("data/reco2file_and_channel", "c-A call A\nc-B call B")
    write("data/segments", "u1 c-A 0 1\nu2 c-B 1 2")
    one, other = read("kaldi", folder="data", transcribed=False)
    assert (samples_of(one), samples_of(other)) == ([0] * RATE, RAMP[RATE:].tolist())


@pytest.mark.parametrize("of_supervision", [{}, {"channel": [0, 1]}])
def test_a_lhotse_cut_of_one_microphone(read, write, of_supervision):
    write("a.wav", STEREO)
    said = {"id": "u", "recording_id": "r", "start": 0, "duration": 2, "text": "one"}
    recording = {"id": "r", "sources": [{"type": "file", "channels": [0, 1], "source": "a.wav"}]}
    cut = {"id": "c", "supervisions": [said | of_supervision], "recording": recording}
    cuts = write("cuts", json.dumps([cut | {"channel": 0}, cut | {"channel": 1}]))
    assert list(map(samples_of, read("lhotse", cuts=cuts))) == [[0] * len(RAMP), RAMP.tolist()]


def test_sphinxs_frames(read, write):
    write("wav/s1/talk.wav", MONO), write("etc/c.transcription", "ONE (u1)")
    write("etc/c.fileids", "s1/talk 50 100 u1")
    [found] = read("sphinx", folder=Path(), subset="c")
    assert (found.id, found.speaker, samples_of(found)) == ("u1", "s1", RAMP[4000:8000].tolist())
