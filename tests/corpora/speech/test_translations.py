import json

import pytest

from seqmill.data.corpora import FORMATS
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ITEMS, ParsedSplit, write_split
from seqmill.errors import UserError

NAMES = ["audio-table", "audio-manifest", "kaldi", "lhotse"]
SOURCE = {"type": "file", "channels": [0], "source": "a.wav"}


@pytest.fixture
def corpus(wav, write):
    """A part with one utterance, whose translation is under the name `de`."""
    wav("a.wav")

    def part_of(name, translation="guten  Tag", **keys):
        field = {} if translation is None else {"de": translation}
        row = json.dumps({"audio_filepath": "a.wav", "text": "hello", **field})
        if name == "audio-table":
            keys["file"] = write("table.jsonl", row)
        elif name == "audio-manifest":
            keys["manifest"] = write("manifest.jsonl", row)
        elif name == "kaldi":
            write("data/de", f"a {translation}" if field else "")
            write("data/text", "a hello")
            keys["folder"] = write("data/wav.scp", "a a.wav").parent
        else:
            spoken = {"id": "a", "recording_id": "r", "start": 0, "duration": 0.5, "text": "hello"}
            keys["recordings"] = write("r.jsonl", json.dumps({"id": "r", "sources": [SOURCE]}))
            keys["supervisions"] = write("s.jsonl", json.dumps(spoken | {"custom": field}))
        return FORMATS[name](**keys)

    return part_of


def parsed(part, folder):
    write_split([part], folder, filtered=False)
    return list(ParsedSplit(folder, Utterance))


def identity_of(part):
    return part.identity(lambda path: path.name)


@pytest.mark.parametrize("name", NAMES)
def test_a_translation_is_a_side_of_its_own(corpus, tmp_path, name):
    part = corpus(name, translation_column="de")
    [utterance] = parsed(part, tmp_path / "both")
    assert part.has_translations and utterance.texts() == {"text": "hello"}
    assert [utterance.text_of(side) for side in ("text", "translation")] == ["hello", "guten Tag"]
    assert utterance.as_json()["translation"] == "guten Tag"
    assert identity_of(part) != identity_of(corpus(name, "hallo", translation_column="de"))

    [alone] = parsed(corpus(name, translation_column="de", transcribed=False), tmp_path / "alone")
    assert (alone.text, alone.translation) == (None, "guten Tag")
    with pytest.raises(UserError, match="translation_column"):
        parsed(corpus(name, None, translation_column="de"), tmp_path / "missing")


@pytest.mark.parametrize("name", NAMES)
def test_a_translation_that_is_not_asked_for_changes_no_hash_or_byte(corpus, tmp_path, name):
    part = corpus(name)
    [utterance] = parsed(part, tmp_path)
    assert not part.has_translations and "translation" not in utterance.as_json()
    assert len(json.loads((tmp_path / ITEMS).read_bytes())) == 10  # As in release 0.2.0.
    assert identity_of(part) == identity_of(corpus(name, None))


def test_covost_and_nested_fields(corpus, read, write):
    table = write("dev.tsv", "path\tsentence\ttranslation\tclient_id\na.wav\thello\thallo\tc\n")
    for column in ("translation", 3):
        [found] = read("audio-table", file=table, translation_column=column)
        assert (found.text, found.translation, found.speaker) == ("hello", "hallo", "c")
    part = corpus("lhotse", {"formal": "guten Tag"}, translation_column="de.formal")
    assert [each.translation for each in part.read({})] == ["guten Tag"]


def test_rows_that_share_a_file_need_times_also_without_transcripts(wav, read, write):
    wav("a.wav")
    table = write("dev.tsv", "path\tde\na.wav\teins\na.wav\tzwei\n")
    with pytest.raises(UserError, match="`start_column`"):
        read("audio-table", file=table, translation_column="de", transcribed=False)
