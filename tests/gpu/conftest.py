import pytest
import torch

from seqmill.models.hardware import kernels
from seqmill.models.hardware.devices import describe_device, open_device
from tests.gpu.pretend import GPU, pretend_gpu


def pytest_report_header():
    real = torch.cuda.device_count() and describe_device(open_device("cuda", threads=1))
    return f"torch {torch.__version__} on {real or 'the pretend GPU, as there is no real one'}"


@pytest.fixture
def gpu(monkeypatch):
    """A real GPU if torch sees one, and otherwise the pretend one. `make test` hides real ones."""
    if torch.cuda.device_count():
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # To compare in float32.
        yield open_device("cuda", threads=1)
    else:
        with pretend_gpu():
            yield GPU


@pytest.fixture
def without_interpreter(monkeypatch):
    """Triton's interpreter is slow, so on the pretend GPU the plain code runs for its kernels."""
    if not torch.cuda.device_count():
        monkeypatch.setenv(kernels.SWITCH, "0")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folder for the vocabularies and the small models that workloads start from."""
    return tmp_path_factory.mktemp("models")
