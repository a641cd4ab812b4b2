"""The processes that train one model together."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

Value = TypeVar("Value")

# Gradients travel in flat pieces of about this many values.
BUCKET_SIZE = 2**24
# A process that has not answered for this long counts as lost.
SILENCE = timedelta(minutes=30)


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that train one model. Each takes its share of every batch.

    Gradients are summed once per update, after all backward passes. torch's DDP wrapper sums
    them during the last pass instead, so a process that ran out of memory there could not retry.
    """

    rank: int = 0
    size: int = 1
    messages: Any = None
    """A CPU group for small Python values."""

    @classmethod
    def join(cls, device: torch.device) -> "ProcessGroup":
        """The group that torchrun started."""
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=SILENCE)
        if device.type == "cuda":
            # NCCL allocates its buffers on first use. Later, torch's cache may have left no room.
            bucket = torch.zeros(BUCKET_SIZE, device=device)
            dist.all_reduce(bucket)
            dist.broadcast(bucket, 0)
        return cls(
            dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=SILENCE)
        )

    @property
    def is_main(self) -> bool:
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
            summed = [piece.view_as(each) for piece, each in zip(pieces, gradients, strict=True)]
            torch._foreach_copy_(gradients, summed)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0)

    def leave(self) -> None:
        if self.size > 1:
            dist.destroy_process_group()
