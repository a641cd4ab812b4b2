"""Forward and backward passes over batches, in smaller pieces when memory runs out."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqmill.models.hardware.devices import autocast, is_gpu, tf32, to_device, without_autocast
from seqmill.models.hardware.memory import is_out_of_memory
from seqmill.models.model import Model
from seqmill.training.feed import Batch, Feed
from seqmill.training.state import Sums, add_sums

log = logging.getLogger(__name__)

Ratios = dict[str, tuple[Tensor | float, Tensor | float]]
"""The loss and statistics of one pass, which may still be on the GPU."""


@dataclass
class Passes:
    model: Model
    device: torch.device
    half: torch.dtype | None

    def run(
        self,
        feed: Feed,
        batches: Sequence[Batch],
        state: Tensor | None,
        backward: Callable[[Tensor], None] | None = None,
        restart: Callable[[], None] = lambda: None,
    ) -> tuple[Sums, Tensor | None]:
        """The sums of these batches, and the recurrent state after them.

        A pass that runs out of memory leaves half a gradient behind. So `restart` is called and
        all batches are done again, the failed one in twice as many pieces.
        """
        pieces = [feed.pieces_that_fit(batch) for batch in batches]
        # Within one `autocast` block, torch casts each weight once for all the batches.
        with autocast(self.device, self.half), tf32(bool(self.half and backward)):
            while True:
                ratios: list[Ratios] = []
                carried = state
                for number, batch in enumerate(batches):
                    outcome = self._try(feed, batch, pieces[number], carried, backward)
                    if outcome is None:
                        pieces[number] = min(2 * pieces[number], len(batch.examples))
                        log.warning(f"out of memory: trying the batch in {pieces[number]} pieces")
                        break
                    ratios += outcome[0]
                    carried = outcome[1]
                else:
                    return _summed(ratios), carried
                restart()
                torch.cuda.empty_cache()

    def _try(
        self,
        feed: Feed,
        batch: Batch,
        pieces: int,
        state: Tensor | None,
        backward: Callable[[Tensor], None] | None,
    ) -> tuple[list[Ratios], Tensor | None] | None:
        """None if the memory ran out."""
        ratios, states = [], []
        for rows in np.array_split(np.arange(len(batch.examples)), pieces):
            if not len(rows):  # More processes than examples.
                continue
            examples = batch.examples[rows]
            try:
                collated = batch.collated if pieces == 1 else feed.collate(examples, batch.epoch)
                before = None if state is None else state[rows[0] : rows[-1] + 1]
                loss = self.model(to_device(collated, self.device), before)
                if backward:
                    with without_autocast(self.device):
                        backward(loss.total)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(rows) == 1:
                    raise feed.cannot_fit(int(examples[0])) from None
                feed.remember_too_large(examples)
                return None
            found = {"loss": (loss.total, loss.weight), **loss.statistics}
            ratios.append({name: (_detached(a), _detached(b)) for name, (a, b) in found.items()})
            if loss.state is not None:
                states.append(loss.state.detach())
        return ratios, torch.cat(states) if states else None


def _detached(value: Tensor | float) -> Tensor | float:
    return value.detach() if isinstance(value, Tensor) else value


def _summed(ratios: list[Ratios]) -> Sums:
    """All values leave the GPU in one copy, because the host has to wait for each copy."""
    values = [value for each in ratios for pair in each.values() for value in pair]
    on_gpu = {id(v): v.double().reshape(()) for v in values if isinstance(v, Tensor) and is_gpu(v)}
    numbers = torch.stack(list(on_gpu.values())).tolist() if on_gpu else []
    copied = dict(zip(on_gpu, numbers, strict=True))
    sums: Sums = {}
    for each in ratios:
        for name, pair in each.items():
            add_sums(sums, {name: [float(copied.get(id(value), value)) for value in pair]})
    return sums
