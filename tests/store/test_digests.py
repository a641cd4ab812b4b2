import os

import pytest

from seqmill.engine.store import digests
from seqmill.engine.store.digests import Digests


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """A file whose digest has been remembered."""
    monkeypatch.setattr(digests, "SETTLED_AFTER_NS", -(10**12))
    path = tmp_path / "corpus"
    path.write_bytes(b"one")
    memory = Digests(tmp_path)
    memory.of(path)
    memory.save()
    return path


def test_an_unchanged_file_is_not_read_again(corpus, monkeypatch):
    expected = digests.sha256(corpus)
    monkeypatch.delattr(digests, "sha256")
    assert Digests(corpus.parent).of(corpus) == expected


def test_a_change_is_seen_although_size_and_modification_time_are_kept(corpus):
    before = corpus.stat()
    while corpus.stat().st_ctime_ns == before.st_ctime_ns:
        corpus.write_bytes(b"two")
        os.utime(corpus, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Digests(corpus.parent).of(corpus) == digests.sha256(corpus)
