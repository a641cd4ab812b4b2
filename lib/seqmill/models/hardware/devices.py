"""The device on which a job computes, and its precision."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import numpy as np
import psutil
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from seqmill.errors import UserError
from seqmill.models.hardware.allocator import reuse_freed_memory
from seqmill.wording import counted

log = logging.getLogger(__name__)

Value = TypeVar("Value")

ON_THE_CPU = "To compute on the CPU, set `gpus: 0` in the step's `resources`."


def open_device(
    kind: str, threads: int, index: int = 0, needed: int = 1, share: float = 1
) -> torch.device:
    """The device of this kind (`cpu`, `cuda` or `auto`), set up for speed. The job may fill this
    `share` of a GPU's memory."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Tiny probabilities would slow matrix products tenfold.
    reuse_freed_memory()
    if kind == "cpu":
        return torch.device("cpu")
    found = torch.cuda.device_count()
    if kind == "auto" and not torch.cuda.is_available():
        if found and (fault := _fault_of_gpu(index)):
            log.warning(f"computing on the CPU, because {fault}")
        return torch.device("cpu")
    if found < needed:
        cause = "sees " + str(found) if torch.version.cuda else "is a build without CUDA"
        raise UserError(
            f"this job asks for {counted(needed, 'GPU')}, but torch {torch.__version__} {cause}. "
            + ON_THE_CPU
        )
    if fault := _fault_of_gpu(index):
        raise UserError(f"{fault} {ON_THE_CPU}")
    if share < 1:  # Or torch's cache would grow into the shares of other jobs.
        torch.cuda.set_per_process_memory_fraction(float(share), index)
    # cuDNN's attention builds a plan for each new shape, and batches of text have thousands.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda", index)


def _fault_of_gpu(index: int) -> str | None:
    """Make this GPU the current one and run a kernel on it. Returns what went wrong, if anything.

    torch also counts the GPUs that its build or their driver is unable to run.
    """
    try:
        torch.cuda.set_device(index)
        torch.ones(1, device=torch.device("cuda", index)).add(1).item()
    except RuntimeError as error:
        message = str(error).partition("\n")[0].partition(". Please")[0].rstrip(".")
        build = f"torch {torch.__version__}, built for CUDA {torch.version.cuda},"
        return f"{build} cannot compute on the GPU: {message}. {_remedy(message, index)}"
    return None


def _remedy(message: str, index: int) -> str:
    older_build = "install torch's build for CUDA 12.6 (`cu126`)"
    if "no kernel image" in message:
        capability = torch.cuda.get_device_capability(index)
        remedy = older_build if capability < (7, 5) else "install torch's build for CUDA 13"
        shown = ".".join(map(str, capability))
        return (
            f"For the {torch.cuda.get_device_name(index)} (compute capability {shown}), {remedy}."
        )
    if "driver" in message and ("too old" in message or "insufficient" in message):
        return f"CUDA 13 needs NVIDIA's driver 580 or later. Update the driver, or {older_build}."
    return "See with `nvidia-smi` whether the GPU works, and whether another process holds it."


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {memory_of(device) / 1e9:.0f} GB"
    return f"CPU, {counted(torch.get_num_threads(), 'thread')}"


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


def pinned(batch: Value, device: torch.device) -> Value:
    """The batch in page-locked memory, from which it is copied while the GPU computes."""
    if device.type != "cuda":
        return batch
    torch.cuda.set_device(device)  # Each thread has its own, and would otherwise open the first.
    return tree_map_only(Tensor, lambda tensor: tensor.contiguous().pin_memory(), batch)


def to_device(batch: Value, device: torch.device) -> Value:
    """Unlike `Tensor.to` and `torch.tensor`, it does not wait until the GPU is idle."""
    if device.type == "cpu":
        return batch
    return tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), batch)


def cpu_has_bfloat16() -> bool:
    """Whether it has instructions for it. Emulating them is slower than float32."""
    found = torch.cpu.get_capabilities()
    return any(found.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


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
    # Of torch's two switches, the newer can always be read, and the older one sets both.
    before, matmul.allow_tf32 = matmul.fp32_precision == "tf32", enabled
    try:
        yield
    finally:
        matmul.allow_tf32 = before


@contextmanager
def weights_by_column(model: nn.Module) -> Iterator[None]:
    """Within this block the linear layers hold the same weights, stored column by column.

    A CPU multiplies the few rows of a search step by them faster, which soon repays the copy.
    """
    weights = [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear)]
    by_row = {weight: weight.data for weight in weights if isinstance(weight, nn.Parameter)}
    try:
        with torch.inference_mode(False):
            for weight, values in by_row.items():
                weight.data = values.T.contiguous().T
        yield
    finally:
        for weight, values in by_row.items():
            weight.data = values


def rows_on_host(padded: Tensor, lengths: Tensor) -> list[np.ndarray]:
    """[batch, frames, ...] as one array for each row, without its padding."""
    rows = zip(padded.cpu().numpy(), lengths.tolist(), strict=True)
    return [row[:length] for row, length in rows]


def at_least_float32(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def in_autocast_type(weights: Tensor) -> Tensor:
    """Cast once what autocast would cast again for every product."""
    device = weights.device.type
    is_cast = torch.is_autocast_enabled(device) and weights.dtype != torch.float64
    return weights.to(torch.get_autocast_dtype(device)) if is_cast else weights
