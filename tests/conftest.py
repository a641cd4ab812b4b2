import os
import sys

import pytest
from hypothesis import settings

from seqmill.engine.store.locks import locked
from tests.cheap import cheap_project, use_cheap_steps
from tests.project import Project
from tests.tiny import tiny_config

os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",  # The tests are about the CPU, wherever they run.
}
for name in ("SEQMILL_RESULTS", "SEQMILL_SCRATCH", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
os.environ.pop(
    "PYTHONDONTWRITEBYTECODE", None
)  # Or each of hundreds of jobs compiles seqmill anew.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val):
    """Keeps a file's bytes out of a test's name.

    Compressed bytes hold the time at which they were made, and pytest's workers refuse to run
    unless they all give each test the same name.
    """
    return "bytes" if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all of pytest's workers."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def finished_original(shared_folder):
    folder = shared_folder / "finished"
    with locked(shared_folder / "finished.lock"):
        if not folder.exists():
            Project.create(folder).run()
    return Project(folder, tiny_config(shared_folder / "unused"))


@pytest.fixture
def finished(finished_original, tmp_path):
    """A project whose experiment `base` has been run, and which has since moved."""
    return finished_original.copy_to(tmp_path / "project")


@pytest.fixture
def project(tmp_path):
    """A project that has never been run."""
    return Project.create(tmp_path / "project")


@pytest.fixture
def cheap(tmp_path, monkeypatch):
    """A project that has never been run, and whose model is trained in no time."""
    use_cheap_steps(monkeypatch)
    return cheap_project(tmp_path / "project")


@pytest.fixture
def done(cheap):
    """That project after its first run."""
    assert len(cheap.run()) == 9
    return cheap


@pytest.fixture(params=["flashlight", "numpy"])
def with_and_without_flashlight(request, monkeypatch):
    """Runs a test as on Python 3.12, which has flashlight-text, and as on later ones."""
    if request.param == "flashlight":
        pytest.importorskip("flashlight")
    else:
        monkeypatch.setitem(sys.modules, "flashlight", None)
