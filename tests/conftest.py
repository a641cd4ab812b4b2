import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

from seqmill.engine.store.locks import locked
from tests.cheap import cheap_project, use_cheap_steps
from tests.project import CHECKOUT, Project
from tests.tiny import tiny_config

os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",  # The tests are about the CPU, wherever they run.
}
for name in ("SEQMILL_RESULTS", "SEQMILL_SCRATCH", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
# Or each of hundreds of jobs compiles seqmill anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

RUNS_JOBS = re.compile(r"subprocess|run_in_process|Project|\w+_project|unpacked")
OWN_TARGETS = ("slurm", "pretrained", "tutorial", "slow")
PROJECT_FIXTURES = {"project", "cheap", "shared_folder"}


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """Marks the tests of `make test-fast`: those that run neither a project nor another program.

    A test is taken to do so if it has one of PROJECT_FIXTURES, or its module has a name that
    matches RUNS_JOBS. The tests of `done` are fast all the same, so that the engine has some.
    """
    for item in items:
        runs_jobs = PROJECT_FIXTURES.intersection(item.fixturenames) or any(
            map(RUNS_JOBS.fullmatch, vars(item.module))
        )
        has_own_target = any(map(item.get_closest_marker, OWN_TARGETS))
        is_left_out = (
            has_own_target or "preloaded" in item.fixturenames or item.path.parent.name == "gpu"
        )
        if not is_left_out and (not runs_jobs or "done" in item.fixturenames):
            item.add_marker("fast")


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


@pytest.fixture(scope="session")
def preloaded_programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    with subprocess.Popen(
        [sys.executable, "-P", CHECKOUT / "tests/preloaded.py", folder],
        env=os.environ | {"PYTHONPATH": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        process_group=0,
    ) as server:
        assert server.stdout.readline() == b"ready\n"
        yield folder


@pytest.fixture
def preloaded(preloaded_programs, monkeypatch):
    """A project's real commands and their jobs start without importing the large libraries."""

    def start(*arguments, start_new_session, **options):
        # A fork can join a process group only within its own session.
        return subprocess.Popen(*arguments, process_group=0, **options)

    monkeypatch.setattr("tests.project.PROGRAMS", preloaded_programs)
    monkeypatch.setattr(
        "tests.project.subprocess", SimpleNamespace(**vars(subprocess) | {"Popen": start})
    )


@pytest.fixture(params=["flashlight", "numpy"])
def with_and_without_flashlight(request, monkeypatch):
    """Runs a test as on Python 3.12, which has flashlight-text, and as on later ones."""
    if request.param == "flashlight":
        pytest.importorskip("flashlight")
    else:
        monkeypatch.setitem(sys.modules, "flashlight", None)
