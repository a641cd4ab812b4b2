from collections import Counter

import pytest

from seqmill.data.corpora import FORMATS


@pytest.fixture
def write(tmp_path):
    """Write text (as UTF-8) or bytes to a file below the test's folder, and return its path."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def skipped():
    return Counter()


@pytest.fixture
def read_pairs(skipped):
    """Read a part of the named format as (source, target) tuples, counting into `skipped`."""

    def read(format_name, **keys):
        return [(pair.source, pair.target) for pair in FORMATS[format_name](**keys).read(skipped)]

    return read
