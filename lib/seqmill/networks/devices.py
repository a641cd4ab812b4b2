"""The device on which a job computes, and its precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from seqmill.errors import UserError

Value = TypeVar("Value")


def open_device(kind: str, threads: int, index: int = 0, needed: int = 1) -> torch.device:
    """The device of this kind (`cpu`, `cuda` or `auto`), set up for speed."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Tiny probabilities would slow matrix products tenfold.
    if kind == "cpu" or (kind == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if (found := torch.cuda.device_count()) < needed:
        cause = "sees " + str(found) if torch.version.cuda else "is a build without CUDA"
        raise UserError(
            f"this job asks for {needed} GPU(s), but torch {torch.__version__} {cause}. "
            "To compute on the CPU, set `gpus: 0` in the step's `resources`."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {memory_of(device) / 1e9:.0f} GB"
    return f"CPU, {torch.get_num_threads()} thread(s)"


def memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def is_gpu(place: Tensor | torch.device) -> bool:
    """For code that takes another path on a GPU. Unlike `is_cuda`, it also holds on the pretend
    GPU of the tests, which then runs that path."""
    device = place.device if isinstance(place, Tensor) else place
    return device.type not in ("cpu", "meta")


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def to_device(batch: Value, device: torch.device) -> Value:
    if device.type == "cpu":
        return batch
    return tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), batch)


def half_type(device: torch.device, mixed_precision: bool) -> torch.dtype | None:
    """The type that mixed precision computes in, or None for plain float32."""
    if not is_gpu(device) or not mixed_precision:
        return None
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def autocast(device: torch.device, half: torch.dtype | None) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, half, enabled=half is not None)


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Within mixed precision, a block that computes in the types of its inputs."""
    return torch.autocast(device.type, enabled=False)


@contextmanager
def tf32(enabled: bool) -> Iterator[None]:
    """Whether a GPU's float32 matrix products round their inputs to TF32, which tensor cores take.

    TF32 has float32's range and float16's precision. Sums and results stay in float32.
    """
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32" if enabled else "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before
