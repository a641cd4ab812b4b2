import sys
from pathlib import Path

import pytest

from tests.ideas.helpers import forget_modules_in


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The working directory, from which the user's modules are imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield Path.cwd()
    forget_modules_in(tmp_path)
