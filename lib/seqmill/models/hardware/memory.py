"""Recognising a lack of memory, and explaining it before or after it strikes."""

from collections.abc import Callable

import torch
from torch import nn

from seqmill.errors import UserError
from seqmill.models.hardware.devices import memory_of

# In float32: the weight, its gradient and Adam's two moments.
BYTES_PER_PARAMETER = 16
BYTES_PER_FROZEN_PARAMETER = 4
# Only torch's own GPU allocator raises OutOfMemoryError. The others say so in a RuntimeError.
OUT_OF_MEMORY_MESSAGES = (
    "can't allocate memory",  # The CPU's allocator
    "CUDA error: out of memory",
    "[CUDA]: out of memory",  # Triton
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",  # Since cuDNN 9
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(m in str(error) for m in OUT_OF_MEMORY_MESSAGES)
    )


def count_parameters(model: nn.Module, *, frozen_only: bool = False) -> int:
    parameters = model.parameters()
    return sum(each.numel() for each in parameters if not (frozen_only and each.requires_grad))


def bytes_to_train(model: nn.Module) -> int:
    return sum(
        each.numel() * (BYTES_PER_PARAMETER if each.requires_grad else BYTES_PER_FROZEN_PARAMETER)
        for each in model.parameters()
    )


def estimate(model: nn.Module) -> str:
    return (
        f"its {count_parameters(model):,} parameters need about {bytes_to_train(model) / 1e9:,.1f} "
        "GB with their gradients and optimizer state"
    )


def check_model_fits(
    build: Callable[[], nn.Module],
    device: torch.device,
    granted: int | None,
    shards: int = 1,
    share: float = 1,
) -> None:
    """Refuse a model that cannot be trained here, without allocating it.

    `granted` is the main memory in bytes that the job asked for, if it is held to that. It has
    this `share` of a GPU.
    """
    with torch.device("meta"):
        outline = build()
    available, remedy = memory_of(device) * share, ""
    if device.type == "cpu" and granted and granted < available:
        available, remedy = granted, ", or raise `resources.train.memory`"
    needed = bytes_to_train(outline) / shards
    if shards > 1:  # Each process has all the weights while it evaluates on dev.
        needed += BYTES_PER_FROZEN_PARAMETER * count_parameters(outline)
    elif device.type == "cuda":
        remedy = ", or divide it among several GPUs with `resources.train.sharded`"
    if needed > available:
        raise UserError(
            f"the model does not fit: {estimate(outline)}, and this {device.type} device has "
            f"{available / 1e9:,.1f} GB. Lower {outline.size_settings}{remedy}."
        )
