"""Of release 0.2.0's results, those that may have lost speech are computed again, and no others."""

import json
from dataclasses import replace

import numpy as np
import pytest

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.engine.store.old_formats.corrections import suspected_fault
from seqmill.files.audio import cut
from seqmill.files.matrices import to_npy
from tests.sounds import audio_file, tone
from tests.store.test_corrections import OLD, stored

RELEASED = replace(OLD, corrections=1)
MONO, STEREO = tone(440, 0.2), np.outer(tone(440, 0.2), [1, -1])
WAV = audio_file(MONO)


def parsed(results, sound=WAV, format="kaldi", duration_s=0.2, warnings=()):
    item = Utterance("a", duration_s=duration_s, stored=("sound.bin", 0, len(sound)))
    files = {"items.jsonl": Utterance.encode_lines([item]), "sound.bin": sound}
    files["summary.json"] = json.dumps({"warnings": warnings})
    return stored(results, "parse", {"parts": [{"format": format}]}, files)


@pytest.mark.parametrize(
    "keys, fault",
    [
        ({}, None),
        ({"warnings": ["audio is not as long as its list says: `a`"]}, None),
        ({"warnings": ["audio is longer than its `duration`, and is cut to it: `a`"]}, "cut audio"),
        ({"warnings": ["rows with different transcripts name one recording, and"]}, "each row"),
        ({"format": "audio-table"}, "times and channels"),
        ({"duration_s": 0, "sound": WAV[:40] + bytes(400)}, "no samples"),
        ({"duration_s": 0, "sound": audio_file([])}, None),
        ({"sound": b"OggS"}, "cut short"),
    ],
)
def test_parsed_speech(tmp_path, keys, fault):
    found = suspected_fault(parsed(tmp_path, **keys)[1], RELEASED)
    assert fault in found if fault else found is None


SOUNDS = {
    **{kind: (audio_file(MONO, format=kind), False) for kind in ("WAV", "FLAC", "NIST")},
    **{f"stereo {k}": (audio_file(STEREO, format=k), True) for k in ("WAV", "FLAC", "NIST", "AU")},
    **{
        f"{subtype} {samples.ndim}": (audio_file(samples, 8000, subtype, kind), samples.ndim > 1)
        for kind, subtype in (("MP3", "MPEG_LAYER_III"), ("OGG", "OPUS"), ("OGG", "VORBIS"))
        for samples in (MONO, STEREO)
    },
    "segment": (cut(WAV, 0, 0.1, ()), False),
    "features": (to_npy(np.eye(2)), False),
    "float": (audio_file(MONO, subtype="FLOAT"), True),
}


@pytest.mark.parametrize("sound, is_suspect", SOUNDS.values(), ids=SOUNDS)
def test_what_was_computed_from_samples(tmp_path, sound, is_suspect):
    job, _ = parsed(tmp_path, sound)
    encoded = stored(tmp_path, "encode", {}, {}, parsed=job)[1]
    measured = stored(tmp_path, "prepare", {}, {"statistics.json": ""}, **{"parsed.train": job})[1]
    found = [bool(suspected_fault(each, RELEASED)) for each in (encoded, measured)]
    assert found == [is_suspect, is_suspect]
