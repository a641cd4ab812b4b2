import json
from pathlib import Path

import numpy as np
import pytest

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.speech.sphinx import Sphinx
from seqmill.errors import UserError
from seqmill.files.archives import extract
from seqmill.files.audio import read_samples
from seqmill.files.matrices import read_npy
from tests.sounds import RATE, audio_file, mirrored


@pytest.fixture
def lhotse(read, write):
    def read_with(recording=(), supervision=()):
        write("r.wav", audio_file(np.full((RATE, 2), [0.25, 0.5])))
        sources = [{"type": "file", "channels": [0, 1], "source": "r.wav"}]
        recording = {"id": "r", "sources": sources, "duration": 1.0, **dict(recording)}
        said = {"id": "u", "recording_id": "r", "start": 0.5, "duration": 0.25, "text": "hi"}
        said |= {"channel": 1, "speaker": "s", **dict(supervision)}
        files = {"recordings": recording, "supervisions": said}
        return read("lhotse", **{key: write(key, json.dumps(files[key])) for key in files})

    return read_with


@pytest.mark.parametrize("channel, value", [(0, 0.25), (1, 0.5), ([0, 1], 0.375)])
def test_a_supervision_takes_its_time_and_channels(lhotse, channel, value):
    [found] = lhotse(supervision={"channel": channel})
    assert (found.id, found.text, found.speaker, found.start_s) == ("u", "hi", "s", 0.5)
    assert read_samples(found.read(), RATE).tolist() == [value] * 2000


@pytest.mark.parametrize(
    "recording, supervision, message",
    [
        ({}, {"recording_id": "x"}, "supervisions, line 1: .* has no recording `x`"),
        ({}, {"channel": 2}, r"has the channels \[2\]"),
        ({"transforms": [{"name": "Speed"}]}, {}, "recordings, line 1: .* the transform `Speed`"),
        ({"sources": [{"type": "url", "channels": [1], "source": "x"}]}, {}, "the type `url`"),
        ({"sources": [{"type": "command", "channels": [1], "source": "x"}]}, {}, "allow_commands"),
    ],
)
def test_faults_in_lhotse_manifests_are_named(lhotse, recording, supervision, message):
    with pytest.raises(UserError, match=message):
        lhotse(recording, supervision)


def test_librispeech_names_what_is_missing(read, write, wav):
    wav("dev/1/2/1-2-0.flac")
    with pytest.raises(UserError, match=r"holds no \*\.trans\.txt"):
        read("librispeech", folder="dev")
    write("dev/1/2/1-2.trans.txt", "")
    with pytest.raises(UserError, match=r"1-2-0\.flac has no transcript"):
        read("librispeech", folder="dev")
    write("dev/1/2/1-2.trans.txt", "1-2-0 A\n1-2-1 B")
    with pytest.raises(UserError, match=r"line 2: there is no 1-2-1\.flac"):
        read("librispeech", folder="dev")


def test_librispeech_test_clean(read):
    first = read("librispeech", folder=mirrored("1089-134686.trans.txt").parent)[0]
    assert (first.id, first.speaker, first.duration_s) == ("1089-134686-0000", "1089", 10.435)
    assert first.text.startswith("HE HOPED THERE WOULD BE STEW")


@pytest.fixture
def sphinx(read, write, wav):
    def read_with(transcription, subset="c_train"):
        wav("c/wav/set/s1/u1.wav"), wav("c/wav/set/s2/u2.sph")
        write("c/etc/c_train.fileids", "set/s1/u1\r\n\r\nset/s2/u2\r\n")
        write("c/etc/c_train.transcription", transcription)
        return read("sphinx", folder=".", subset=subset)

    return read_with


def test_sphinx_transcripts_lose_their_markers(sphinx):
    found = sphinx("<s> A(2) <sil> B </s> (u1)\nC (u2)")
    assert [(u.id, u.speaker, u.text) for u in found] == [("u1", "s1", "A B"), ("u2", "s2", "C")]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["C (u2)\nA (u1)"], "line 1: found `C \\(u2\\)`, where the list of files has u1"),
        (["A (u1)"], "utterance `u2` has no transcript"),
        (["A (u1)\nB (u2)\nC (u3)"], "line 3: .* has no line for this"),
        (["", "train"], "Did you mean `c_train`"),
    ],
)
def test_faults_in_a_sphinx_corpus_are_named(sphinx, arguments, message):
    with pytest.raises(UserError, match=message):
        sphinx(*arguments)


def test_an4():
    extract(mirrored("an4.tar.gz"), "an4", Path())
    train, test = (
        list(Sphinx(folder="an4", subset=f"an4_{s}").entries(Workspace()))
        for s in ("train", "test")
    )
    assert (len(train), len(test), train[0].text.split()) == (948, 130, ["YES"])
    assert sum(len(entry.text.split()) for entry in test) == 773


@pytest.fixture
def arrays(read):
    def read_with(lengths=(1, 2), labels=(1, 0), **keys):
        np.savez("all.npz", features=np.arange(6.0).reshape(3, 2), lengths=lengths, labels=labels)
        return read("feature-arrays", file="all.npz", **keys)

    return read_with


def test_feature_arrays_are_divided_by_their_lengths(arrays):
    found = [
        (each.text, read_npy(each.read()).tolist()) for each in arrays(label_texts=["no", "yes"])
    ]
    assert found == [("yes", [[0, 1]]), ("no", [[2, 3], [4, 5]])]
    assert [each.text for each in arrays(labels=["a b", "é"])] == ["a b", "é"]


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"lengths": (1, 1)}, "add up to 2 frames, but the file has 2 labels and 3 frames"),
        ({"label_texts": ["no"]}, "found the label 1"),
        ({"features": "feature"}, "Did you mean `features`"),
        ({"labels": (None, None)}, "cannot be read"),
    ],
)
def test_faults_in_feature_arrays_are_named(arrays, keys, message):
    with pytest.raises(UserError, match=message):
        arrays(**keys)


def test_lhotses_cuts(read, write, wav, skipped):
    def cut(start, *supervisions):
        listed = [
            {"id": name, "recording_id": "r", "start": offset, "duration": 0.5, "text": name}
            for name, offset in supervisions
        ]
        recording = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
        plain = {"id": f"c{start}", "start": start, "duration": 0.5, "supervisions": listed}
        return json.dumps({**plain, "recording": recording, "type": "MonoCut"}) + "\n"

    wav("a.wav", 2)
    cuts = write("cuts", cut(0.5, ("one", 0.25)) + cut(1, ("one", -0.25), ("two", 0.3)) + cut(1.5))
    found = [(each.text, each.start_s, each.duration_s) for each in read("lhotse", cuts=cuts)]
    assert found == [("one", 0.75, 0.5), ("two", 1.3, 0.5)]
    assert skipped == {"supervision that an earlier cut has": 1, "cut without a supervision": 1}
    assert read("lhotse", cuts=cuts, transcribed=False)[-1].id == "c1.5"
    with pytest.raises(UserError, match=r"holds cuts\. Name it as `cuts`"):
        read("lhotse", recordings=cuts, supervisions=cuts)
    with pytest.raises(UserError, match="the MixedCut `m` has no recording of its own"):
        read("lhotse", cuts=write("cuts", '{"id": "m", "tracks": [], "type": "MixedCut"}'))
