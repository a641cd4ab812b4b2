"""Real corpora, which are read from the mirror since they may not be redistributed."""

import os
from pathlib import Path

import pytest

from seqmill.files.streams import list_files


def mirrored(name):
    if not (mirror := os.environ.get("SEQMILL_MIRROR")):
        pytest.skip(f"needs {name} below SEQMILL_MIRROR, which is not set")
    found = [path for path in list_files(Path(mirror)) if path.match(name)]
    return found[0] if found else pytest.skip(f"needs {name} below SEQMILL_MIRROR")


def test_multi30k_with_its_tab_in_line_7366(read_pairs):
    files = {"source": mirrored("multi30k/train.en.gz"), "target": mirrored("multi30k/train.de.gz")}
    pairs = read_pairs("parallel-text", **files)
    assert len(pairs) == 29_000
    assert "\t" not in pairs[7365][1]


def test_newstest2014_with_its_bare_ampersands(read_pairs):
    source = mirrored("newstest2014-deen-src.en.sgm")
    pairs = read_pairs("wmt-sgml", source=source, target=mirrored("newstest2014-deen-ref.de.sgm"))
    assert len(pairs) == 3003
    assert sum("&" in source for source, _ in pairs) == 2


def test_the_ecdc_memory_with_its_wrapped_segments(read_pairs, skipped):
    file = mirrored("ECDC.tmx.gz")
    pairs = read_pairs("tmx", file=file, source_language="en", target_language="de")
    assert (len(pairs), skipped.total()) == (2560, 1359)
    assert not any("\n" in side or "  " in side for pair in pairs for side in pair)
