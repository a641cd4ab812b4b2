import gzip
import struct
from collections import Counter

import pytest

from seqmill.data.corpora.speech.manifest import Manifest
from seqmill.data.corpora.speech.vectors import read_vectors
from seqmill.errors import UserError
from tests.sounds import write_manifest

TEXT = b"s0  [ 0.5 -1 ]\ns1  [ 2 2.5e-1 ]\n"
FLOATS = b"s0 \0BFV \4" + struct.pack("<i2f", 2, 0.5, -1)
DOUBLES = b"s1 \0BDV \4" + struct.pack("<i2d", 2, 2, 0.25)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n"),
        FLOATS + DOUBLES,
        gzip.compress(FLOATS + DOUBLES),
    ],
    ids=["text", "windows", "binary", "compressed"],
)
def test_all_forms_of_an_archive_read_alike(tmp_path, content):
    (tmp_path / "vectors").write_bytes(content)
    assert read_vectors(tmp_path / "vectors") == {"s0": (0.5, -1), "s1": (2, 0.25)}


@pytest.mark.parametrize(
    "content, message",
    [
        (FLOATS + DOUBLES[:-1], "no complete vector follows `s1`"),
        (b"s0 \0BFM \4\1\0\0\0\4\1\0\0\0\0\0\0\0", "holds matrices"),
        (b"s0 \0BFV \4\xff\xff\xff\xff", "no complete vector"),
        (b"s0 exp/ivector.1.ark:3\n", "line 1: found `s0 exp/ivector.1.ark:3`"),
        (b"s0 [ 1 nan ]\n", "`s0` holds NaN"),
        (FLOATS * 2, "`s0` has two vectors"),
    ],
)
def test_a_broken_archive_is_explained(tmp_path, content, message):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_vectors(tmp_path / "vectors")


def test_an_utterance_takes_its_own_vector_or_else_its_speakers(tmp_path):
    manifest = tmp_path / write_manifest(tmp_path, "train", ["ab", "bc", "ca"])["manifest"]
    part = Manifest(manifest=manifest, speaker_vectors=tmp_path / "vectors")
    (tmp_path / "vectors").write_bytes(TEXT + b"train-2 [ 7 7 ]\n")
    vectors = [utterance.speaker_vector for utterance in part.read(Counter())]
    assert vectors == [(0.5, -1), (2, 0.25), (7, 7)]

    identity = part.identity(lambda path: path.read_bytes().hex())
    (tmp_path / "vectors").write_bytes(FLOATS)
    assert part.identity(lambda path: path.read_bytes().hex()) != identity
    with pytest.raises(UserError, match=r"`train-1`: .* no vector for it or for its speaker `s1`"):
        list(part.read(Counter()))
