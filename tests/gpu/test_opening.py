"""A GPU that torch counts but cannot run is explained. CUDA's answers are played here."""

import pytest
import torch

from seqmill.errors import UserError
from seqmill.models.hardware.devices import open_device

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nAdvice."
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update."


def plug_in(monkeypatch, error, capability=(8, 0)):
    def fail(*arguments, **options):
        raise RuntimeError(error)

    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: error != OLD_DRIVER)
    monkeypatch.setattr(torch.cuda, "set_device", fail if error == OLD_DRIVER else lambda _: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GPU of this test")


@pytest.mark.parametrize(
    ("error", "capability", "expected"),
    [
        (NO_KERNEL, (7, 0), r"on the device\. For the GPU of this test .* 7\.0.* CUDA 12\.6"),
        (NO_KERNEL, (12, 0), r"12\.0\), install torch's build for CUDA 13"),
        (OLD_DRIVER, (8, 0), r"12040\)\. CUDA 13 needs .* driver 580 .* CUDA 12\.6"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", (8, 0), "nvidia-smi"),
    ],
)
def test_the_cause_and_the_remedy_are_named(monkeypatch, error, capability, expected):
    plug_in(monkeypatch, error, capability)
    with pytest.raises(UserError, match=f"{expected}.*`gpus: 0`"):
        open_device("cuda", 1)


def test_a_job_that_asked_for_no_gpu_says_why_it_gets_none(monkeypatch, caplog):
    plug_in(monkeypatch, OLD_DRIVER)
    assert open_device("auto", 1).type == "cpu"
    assert "computing on the CPU" in caplog.text and "driver 580" in caplog.text
