"""Corpora are read as they are published, wherever their lists say that the audio is."""

import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from seqmill.data.corpora import FORMATS
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ParsedSplit
from seqmill.engine.plan.config.source import read_config
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.digests import sha256
from seqmill.errors import UserError
from seqmill.files.matrices import read_npy, to_npy
from tests.project import run_in_process
from tests.sounds import audio_file, tone

SOUND = audio_file(tone(440, 0.5))


@pytest.fixture(params=["kaldi", "audio-manifest", "audio-table", "lhotse"])
def listing(request, write):
    """Writes a list of these files into `corpus/test`, and gives the part's keys."""

    def of(*names):
        def lines(name, make_line):
            text = "".join(make_line(f"u{n}", path) + "\n" for n, path in enumerate(names))
            return str(write(f"corpus/test/{name}", text))

        def cut(name, path):
            audio = {"id": name, "sources": [{"type": "file", "channels": [0], "source": path}]}
            said = {"id": name, "recording_id": name, "start": 0, "duration": 0.5, "text": "a"}
            return {"id": name, "supervisions": [said], "recording": audio}

        if request.param == "kaldi":
            lines("wav.scp", "{} {}".format), lines("text", "{} a".format)
            return {"format": "kaldi", "folder": "corpus/test"}
        if request.param == "lhotse":
            return {"format": "lhotse", "cuts": lines("cuts", lambda *row: json.dumps(cut(*row)))}
        rows = lines("rows", lambda _, path: json.dumps({"audio_filepath": path, "text": "a"}))
        return {"format": request.param, "file" if "table" in request.param else "manifest": rows}

    return of


def part_of(keys):
    return FORMATS[keys["format"]](**{key: keys[key] for key in keys.keys() - {"format"}})


@pytest.mark.parametrize(
    "listed, stored, audio_folder",
    [
        ("WAVE/u1.WAV", "corpus/WAVE/u1.WAV", None),
        ("AB001-0001", "corpus/test/AB001-0001.wav", None),
        ("talk.1", "corpus/test/talk.1.flac", None),
        ("WAVE\\u1.wav", "corpus/WAVE/u1.WAV", None),
        ("é.wav", unicodedata.normalize("NFD", "corpus/test/é.wav"), None),
        ("u1.wav", "sounds/u1.wav", "sounds"),
        ("/export/corpora/s1/u1.wav", "sounds/s1/u1.wav", "sounds"),
        ("D:\\data\\s1\\u1.wav", "sounds/s1/u1.wav", "sounds"),
        ("{data_root}/u1", "sounds/u1.wav", "sounds"),
    ],
)
def test_audio_is_found_and_hashed(listing, write, skipped, listed, stored, audio_folder):
    write(stored, SOUND)
    part = part_of(listing(listed) | {"audio_folder": audio_folder})
    [found] = part.read(skipped)
    assert found.duration_s == 0.5 and found.id in ("u0", Path(stored).stem)
    before = part.identity(sha256)
    write(stored, audio_file(tone(880, 0.5)))
    assert part.identity(sha256) != before


@pytest.mark.parametrize("audio_folder", [None, "corpus"])
def test_a_missing_file_is_not_replaced_by_a_namesake(listing, write, skipped, audio_folder):
    write("corpus/test/a.wav", SOUND), write("corpus/b.wav", SOUND)
    names = ("test/a.wav", "test/b.wav") if audio_folder else ("a.wav", "b.wav")
    with pytest.raises(UserError, match=r"line 2.*there is no file `.*b\.wav`.*`audio_folder`"):
        list(part_of(listing(*names) | {"audio_folder": audio_folder}).read(skipped))


def test_a_path_that_could_be_two_different_files_is_refused(read, write, wav):
    wav("audio/1.wav", 1), wav("test/audio/1.wav", 0.5)
    manifest = write("test/list", '{"audio_filepath": "audio/1.wav", "text": "a"}')
    with pytest.raises(UserError, match=r"could be .* or .*test/audio/1\.wav, which differ"):
        read("audio-manifest", manifest=manifest)
    assert read("audio-manifest", manifest=manifest, audio_folder="test")[0].duration_s == 0.5


def parse(folder, keys):
    step = {"command": "touch {out}/a", "inputs": {"a": {"corpus": "c", "split": "test"}}}
    config = {"corpora": {"c": {"splits": {"test": keys}}}, "steps": {"s": step}}
    out, plan = run_in_process(folder, config)
    return [each.duration_s for each in ParsedSplit(out(plan.graph.parsed["c", "test"]), Utterance)]


def packed(member):
    return {"path": shutil.make_archive("all", "tar", ".", "corpus"), "member": member}


def test_a_corpus_is_read_from_its_archive(listing, write, tmp_path):
    write("corpus/WAVE/u1.WAV", SOUND)
    keys = listing("WAVE/u1.WAV")
    [key] = keys.keys() - {"format"}
    member = str(Path(keys[key]).absolute().relative_to(tmp_path))
    keys |= {key: packed(member), "audio_folder": packed("*")}
    shutil.rmtree("corpus")
    assert parse(tmp_path, keys) == [0.5]


@pytest.mark.parametrize("listing", ["kaldi"], indirect=True)
def test_an_archive_with_one_data_directory_needs_no_other_key(listing, write, tmp_path):
    sound = write("corpus/WAVE/u1.WAV", SOUND)
    assert parse(tmp_path, listing("WAVE/u1.WAV") | {"folder": packed("*")}) == [0.5]
    # The hash of a download would not notice a change to these.
    for local, message in ((sound.absolute(), "the local file"), (f"cat {sound} |", "cannot run")):
        keys = listing(local) | {"folder": packed("*"), "allow_commands": True}
        with pytest.raises(UserError, match=message):
            parse(tmp_path, keys)


def test_several_data_directories_are_named(read, write):
    write("corpus/test/wav.scp", ""), write("corpus/train/wav.scp", "")
    with pytest.raises(UserError, match="several data directories: test, train"):
        read("kaldi", folder="corpus")


def test_the_recipe_of_speechocean762_holds_its_dev_speakers_out(tmp_path):
    recipe = Path(__file__).parents[3] / "config/recipes/speechocean762.yaml"
    plan = Plan(read_config(recipe), tmp_path)
    splits = plan.pipelines["speechocean762-tdnn-lstm"].variant.corpus.splits
    train, dev = (splits[name].parts[0][1] for name in ("train", "dev"))
    assert train.exclude_speakers == dev.speakers and {*map(len, dev.speakers)} == {4}


def test_ljspeech(read, write):
    write("set/wavs/AB001-0001.wav", SOUND)
    file = write("set/metadata.csv", "AB001-0001|Then came 2 more.|Then came two more.\n")
    [found] = read("audio-table", file=file, audio_column=1, text_column=3, delimiter="|")
    assert (found.id, found.text, found.read()) == ("AB001-0001", "Then came two more.", SOUND)


def sized(mark, content):
    return mark + b"\2" + len(content).to_bytes(2, "little") + content


@pytest.fixture
def from_archive(read, write):
    def entry(content, after_offset=""):
        write("data/a.ark", b"u1 " + content + b"u2 " + SOUND), write("data/text", "u1 a")
        write("data/wav.scp", f"u1 data/a.ark:3{after_offset}")
        return read("kaldi", folder="data")[0].read()

    return entry


def test_espnets_archives(from_archive):
    flac = audio_file(tone(440, 0.5), format="FLAC")
    assert from_archive(sized(b"AUDIO", flac)) == flac
    assert read_npy(from_archive(sized(b"NPY", to_npy(np.eye(2))), "[1:1]")).tolist() == [[0, 1]]
    assert from_archive(audio_file([])) == audio_file([])


@pytest.mark.parametrize(
    "content, after_offset, message",
    [
        (b"AUDIO\2\xff\xff", "", "the archive ends within this entry"),
        (b"RIFF\xff\xff\xff\xff" + SOUND[8:40] + b"\xff" * 4 + SOUND[44:], "", "where it ends"),
        (b"RIFF$\0\0\0" + SOUND[8:40] + bytes(4) + SOUND[44:], "", "where it ends"),
        (SOUND, "[0:99]", "cannot cut audio"),
        (sized(b"NPY", to_npy(np.eye(2))), "[10:20]", "not within its matrix"),
    ],
    ids=["cut short", "from a pipe", "never closed", "range of audio", "range beyond the end"],
)
def test_an_archives_entry_is_never_misread(from_archive, content, after_offset, message):
    with pytest.raises(UserError, match=message):
        from_archive(content, after_offset)


def test_a_quoted_path_in_wav_scp(read, write):
    write("my audio/a.wav", SOUND), write("data/wav.scp", 'u1 "my audio/a.wav"')
    assert read("kaldi", folder="data", transcribed=False)[0].read() == SOUND


def test_librispeech_in_another_audio_format(read, write):
    write("dev/1-2.trans.txt", "1-2-0 A"), write("dev/1-2-0.opus", SOUND)
    assert read("librispeech", folder="dev")[0].read() == SOUND
