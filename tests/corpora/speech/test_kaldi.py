import struct
from collections import Counter
from pathlib import Path

import pytest

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.speech.kaldi import KaldiDirectory
from seqmill.engine.store.digests import sha256
from seqmill.errors import UserError
from seqmill.files.matrices import read_npy
from tests.sounds import mirrored


@pytest.fixture
def directory(write, wav):
    def with_files(**files):
        wav("my audio/r1.wav", 2)
        for name, text in {"wav_scp": "u1 my audio/r1.wav", "text": "u1 hello", **files}.items():
            write(f"data/{name.replace('_', '.')}", text)
        return "data"

    return with_files


def test_segments_are_cut_from_their_recordings(read, directory):
    folder = directory(
        wav_scp="r1\tmy audio/r1.wav \r\n",
        segments="u1 r1 0.25 1\nu2 r1 1.5 -1\n",
        text="u2\nu1  hello   there\n",
        utt2spk="u1 s1\nu2 s2\n",
    )
    facts = [
        (each.id, each.text, each.speaker, each.recording, each.start_s, each.duration_s)
        for each in read("kaldi", folder=folder)
    ]
    assert facts == [
        ("u1", "hello there", "s1", "r1", 0.25, 0.75),
        ("u2", "", "s2", "r1", 1.5, 0.5),
    ]


def test_commands_run_only_where_they_are_allowed(read, directory):
    folder = directory(wav_scp="u1 touch ran; cat 'my audio/r1.wav' |")
    with pytest.raises(UserError, match=r"line 1 \(`u1`\).*`allow_commands: true`"):
        read("kaldi", folder=folder)
    assert not Path("ran").exists()
    assert read("kaldi", folder=folder, allow_commands=True)[0].duration_s == 2


@pytest.mark.parametrize("command", ["false |", "false | cat 'my audio/r1.wav' |"])
def test_a_failed_command_names_its_utterance(read, directory, command):
    with pytest.raises(UserError, match=r"utterance `u1`: the command `false.*status 1"):
        read("kaldi", folder=directory(wav_scp=f"u1 {command}"), allow_commands=True)


def test_the_files_of_a_command_count_by_content(directory, wav):
    def identity(path):
        folder = directory(wav_scp=f"u1 cat '{path}'|cat |")
        return KaldiDirectory(folder=folder, allow_commands=True).identity(sha256)

    assert identity(wav("a.wav")) == identity(wav("b c.wav")) != identity(wav("a.wav", 1))


def test_features_and_waveforms_within_archives(read, directory, write, wav):
    write("f.ark", b"u1 \0BFM " + struct.pack("<bibi6f", 4, 3, 4, 2, *range(6)))
    write("w.ark", b"u1 " + wav("a.wav").read_bytes() + b"u2 RIFF")
    folder = directory(feats_scp="u1 f.ark:3[1:2]", wav_scp="u1 w.ark:3")
    [found] = read("kaldi", folder=folder, use_features=True)
    assert (read_npy(found.read()).tolist(), found.duration_s) == ([[2, 3], [4, 5]], 0.02)
    assert read("kaldi", folder=folder)[0].duration_s == 0.5


@pytest.mark.parametrize(
    "files, message",
    [
        ({"text": "u1 a\nu1 b"}, "text, line 2: `u1` already appears in data/text, line 1"),
        ({"text": "u1 a\nu2 b"}, "line 2: utterance `u2` has a transcript and no sound"),
        ({"text": ""}, "utterance `u1` has no transcript"),
        ({"wav_scp": ""}, "holds no wav.scp or feats.scp"),
        ({"segments": "u1 r9 0 1"}, "segments, line 1: wav.scp has no recording `r9`"),
        ({"segments": "u1 u1 1 0.5"}, "segments, line 1: found `u1 u1 1 0.5`"),
        ({"segments": "u1 u1 0 nan"}, "segments, line 1: found"),
        ({"segments": "u1 u1 0 1500"}, "utterance `u1`: .* its recording ends at 2 s"),
    ],
)
def test_faults_are_named(read, directory, files, message):
    with pytest.raises(UserError, match=message):
        read("kaldi", folder=directory(**files))


def test_mini_librispeech():
    part = KaldiDirectory(folder=mirrored("kaldi-mini-librispeech"), allow_commands=True)
    entries = list(part.entries(Workspace()))
    assert len(entries) == len(Counter(entry.speaker for entry in entries)) == 38
    assert (entries[1].text, entries[1].end_s) == ("A MAN SAID TO THE UNIVERSE SIR I EXIST", 4.65)


@pytest.mark.parametrize("word", ["~/a.wav", "$HOME/a.wav", "a.w*"])
def test_files_that_the_shell_finds_count_too(directory, wav, monkeypatch, tmp_path, word):
    monkeypatch.setenv("HOME", str(tmp_path))
    part = KaldiDirectory(folder=directory(wav_scp=f"u1 cat {word} |"), allow_commands=True)
    wav("a.wav")
    before = part.identity(sha256)
    wav("a.wav", 1)
    assert part.identity(sha256) != before
