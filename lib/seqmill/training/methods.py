"""How a training uses its hardware. None of this is a setting of the experiment, or hashed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from seqmill.models.hardware.devices import cpu_has_bfloat16, half_type, is_gpu
from seqmill.models.model import Model
from seqmill.training.parallel import OneProcess, Replicated, blocks_of
from seqmill.training.process_group import ProcessGroup


@dataclass(frozen=True)
class Methods:
    """The first three are the keys of `resources.train`."""

    sharded: bool = False
    compiled: bool = False
    bfloat16: bool = False
    largest_batch: float = math.inf
    """With its padding, in one process, as far as earlier starts have found it."""

    def half_on(self, device: torch.device, mixed_precision: bool) -> torch.dtype | None:
        if self.bfloat16 and mixed_precision and not is_gpu(device) and cpu_has_bfloat16():
            return torch.bfloat16
        return half_type(device, mixed_precision)

    def describe(self, group: ProcessGroup, half: torch.dtype | None) -> Iterator[str]:
        if half:
            yield f"mixed precision with {half}".replace("torch.", "")
        elif self.bfloat16:
            why = (
                "its checkpoint or `train.mixed_precision` says so"
                if cpu_has_bfloat16()
                else "this CPU lacks bfloat16"
            )
            yield f"computing in float32, as {why}"
        if self.sharded:
            yield "the model is sharded" if group.size > 1 else "one process has nothing to shard"

    def spread(self, model: Model, group: ProcessGroup, build: Callable[[], Model]) -> OneProcess:
        for block in blocks_of(model) if self.compiled else ():
            block.compile(dynamic=True)  # Batches have thousands of shapes.
        if group.size == 1:
            return OneProcess(model)
        if not self.sharded:
            return Replicated(model, group)
        from seqmill.training.sharding import Sharded

        return Sharded(model, group, build)


def precision_record(device: torch.device, half: torch.dtype | None) -> dict[str, Any]:
    return {"on_gpu": is_gpu(device), "half": half and str(half).removeprefix("torch.")}


def resumed_half(
    record: dict[str, Any] | None, device: torch.device, half: torch.dtype | None
) -> torch.dtype | None:
    """A training keeps its precision if this device has it. `half` is what it would begin with.

    A checkpoint without a record was made where a CPU always computed in float32.
    """
    if record is None or record["on_gpu"] != is_gpu(device):
        return half if record or is_gpu(device) else None
    before = record["half"] and getattr(torch, record["half"])
    lacks_bfloat16 = half is torch.float16 if is_gpu(device) else not cpu_has_bfloat16()
    return half if before is torch.bfloat16 and lacks_bfloat16 else before
