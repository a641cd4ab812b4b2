"""The steps. Each is a module with a function `run(task)`, which `runner.py` calls."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    version: int = 1
    """Raise it when the same job comes to give another result."""
    bulky: bool = False
    """The result is large and can be rebuilt exactly, so it may lie on scratch and be purged."""
    resumes: bool = False
    """A retry goes on from what the last try left in `work/`."""
    gpu: bool = False


STEPS = {
    "download": Step(bulky=True, resumes=True),
    "digest": Step(),
    "parse": Step(bulky=True),
    "bpe": Step(),
    "prepare": Step(),
    "encode": Step(bulky=True),
    "train": Step(resumes=True, gpu=True),
    "package": Step(),
    "decode": Step(gpu=True),
    "score": Step(),
}
