import pytest

from seqmill.data.corpora import FORMATS
from tests.sounds import audio_file, tone


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def wav(write):
    return lambda name, seconds=0.5: write(name, audio_file(tone(440, seconds)))


@pytest.fixture
def read(skipped):
    """The utterances of a part of the named format."""
    return lambda format_name, **keys: list(FORMATS[format_name](**keys).read(skipped))
