import pytest

from seqmill.data.corpora import FORMATS


@pytest.fixture
def read_turns(skipped):
    """Read a part of the named format as lists of turns, counting into `skipped`."""

    def read(format_name, **keys):
        return [conversation.turns for conversation in FORMATS[format_name](**keys).read(skipped)]

    return read
