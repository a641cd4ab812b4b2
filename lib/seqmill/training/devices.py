"""Where a job computes: one device, or one of several processes that train together."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from seqmill.errors import UserError

Value = TypeVar("Value")

# Gradients travel in flat pieces of about this many values.
BUCKET_SIZE = 2**24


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


def to_device(batch: Value, device: torch.device) -> Value:
    if device.type == "cpu":
        return batch
    return tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), batch)


def half_type(device: torch.device, mixed_precision: bool) -> torch.dtype | None:
    """The type that mixed precision computes in, or None for plain float32."""
    if device.type != "cuda" or not mixed_precision:
        return None
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def autocast(device: torch.device, half: torch.dtype | None) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, half, enabled=half is not None)


@dataclass(frozen=True)
class Team:
    """The processes that train one model. Each takes its share of every batch.

    Gradients are summed once per update, after all backward passes. torch's DDP wrapper sums
    them during the last pass instead, so a process that ran out of memory there could not retry.
    """

    rank: int = 0
    size: int = 1
    messages: Any = None
    """A CPU group for small Python values."""

    @classmethod
    def join(cls, device: torch.device) -> "Team":
        """The team that torchrun started."""
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        return cls(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.messages)
        return values

    def sum_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        if self.size == 1:
            return
        buckets: list[list[Tensor]] = [[]]
        filled = 0
        for parameter in parameters:
            if parameter.grad is None:  # This process had no example that reached it.
                parameter.grad = torch.zeros_like(parameter)
            elif parameter.grad.is_sparse:  # NCCL sums no sparse tensors.
                parameter.grad = parameter.grad.to_dense()
            if filled >= BUCKET_SIZE:
                buckets.append([])
                filled = 0
            buckets[-1].append(parameter.grad)
            filled += parameter.numel()
        for gradients in buckets:
            flat = torch.cat([gradient.reshape(-1) for gradient in gradients])
            dist.all_reduce(flat)
            pieces = flat.split([gradient.numel() for gradient in gradients])
            for gradient, summed in zip(gradients, pieces, strict=True):
                gradient.copy_(summed.view(gradient.shape))

    def copy_from_leader(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0)

    def leave(self) -> None:
        if self.size > 1:
            dist.destroy_process_group()
