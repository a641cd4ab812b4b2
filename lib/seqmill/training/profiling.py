"""A few updates under torch's profiler."""

import time
from itertools import chain, count, islice
from pathlib import Path

import torch
from torch.profiler import profile

from seqmill.models.hardware.devices import describe_device, is_gpu
from seqmill.training.trainer import Trainer
from seqmill.wording import counted

WARM_UP, OPERATORS_SHOWN = 2, 20


def profile_updates(trainer: Trainer, updates: int, trace: Path | None) -> str:
    """The time of an update, and a table of the operators that take most of it. The batches are
    the training's first, and collating them counts."""
    epochs = (trainer.train_feed.updates(epoch, 0, threads=0) for epoch in count())
    batches, rate = chain.from_iterable(epochs), trainer.settings.learning_rate
    trainer.model.train()
    for update in islice(batches, WARM_UP):
        trainer.update(update, rate)
    with profile(record_shapes=bool(trace)) as profiler:
        started, seen = time.perf_counter(), trainer.state.seen
        for update in islice(batches, updates):
            trainer.update(update, rate)
        if trainer.device.type == "cuda":
            torch.cuda.synchronize()
        seconds = time.perf_counter() - started
    if trace:
        profiler.export_chrome_trace(str(trace))
    order = "self_device_time_total" if is_gpu(trainer.device) else "self_cpu_time_total"
    speed = f"{(trainer.state.seen - seen) / seconds:,.0f} {trainer.model.length_unit}/s"
    return (
        f"{counted(updates, 'update')} of {1000 * seconds / updates:,.0f} ms ({speed}) on "
        f"{describe_device(trainer.device)}, with the profiler's own cost\n"
        + profiler.key_averages().table(sort_by=order, row_limit=OPERATORS_SHOWN)
    )
