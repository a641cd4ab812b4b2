"""The processes that train one model together."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")

# A process that has not answered for this long counts as lost.
SILENCE = timedelta(minutes=30)


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that train one model. Each takes its share of every batch."""

    rank: int = 0
    size: int = 1
    messages: Any = None
    """A CPU group, through which the hosts talk without waiting for their GPUs."""

    @classmethod
    def join(cls, device: torch.device) -> "ProcessGroup":
        """The group that torchrun started."""
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=SILENCE)
        # NCCL allocates its buffers on first use. Later, torch's cache may have left no room.
        dist.all_reduce(torch.zeros(1, device=device))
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

    def any_of(self, *wishes: bool) -> list[bool]:
        """For each wish, whether some process has it."""
        if self.size == 1:
            return list(wishes)
        counts = torch.tensor(wishes, dtype=torch.int32)
        dist.all_reduce(counts, group=self.messages)
        return counts.bool().tolist()

    def sum(self, values: Tensor) -> Tensor:
        """Over the processes, in place and on the device."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Give every process the values of the main one."""
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor.detach(), 0)

    def leave(self) -> None:
        if self.size > 1:
            dist.destroy_process_group()
