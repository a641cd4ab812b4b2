"""Losses and statistics stay on the device until a log line or a checkpoint needs them, because
the host has to wait for each copy from a GPU."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from seqmill.models.hardware.devices import is_gpu
from seqmill.models.model import Statistics
from seqmill.training.process_group import ProcessGroup
from seqmill.training.state import Sums, add_sums


def loss_and_weight(passes: Sequence[Statistics], device: torch.device) -> Tensor:
    """[2], on the device: the sums over the passes of one update."""
    totals = torch.zeros(2, dtype=torch.float64, device=device)
    for each in passes:
        for total, value in zip(totals, each["loss"], strict=True):
            total.add_(value.reshape(()) if isinstance(value, Tensor) else value)
    return totals


def read_sums(updates: Sequence[Sequence[Statistics]], group: ProcessGroup) -> list[Sums]:
    """For each update, the sums over its passes in all processes. They leave a GPU in one copy."""
    values = [v for passes in updates for each in passes for pair in each.values() for v in pair]
    on_gpu = {id(v): v.double().reshape(()) for v in values if isinstance(v, Tensor) and is_gpu(v)}
    numbers = torch.stack(list(on_gpu.values())).tolist() if on_gpu else []
    copied = dict(zip(on_gpu, numbers, strict=True))

    def on_host(statistics: Statistics) -> Sums:
        return {k: [float(copied.get(id(v), v)) for v in pair] for k, pair in statistics.items()}

    own = [reduce(add_sums, map(on_host, passes), Sums()) for passes in updates]
    return [reduce(add_sums, shares, Sums()) for shares in zip(*group.gather(own), strict=True)]
