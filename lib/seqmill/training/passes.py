"""Forward and backward passes over batches, in smaller pieces when memory runs out."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqmill.errors import BatchTooLarge
from seqmill.models.hardware.devices import autocast, tf32, to_device, without_autocast
from seqmill.models.hardware.memory import is_out_of_memory
from seqmill.models.model import Statistics
from seqmill.training.feed import Batch, Feed
from seqmill.training.parallel import OneProcess, SeveralProcesses

log = logging.getLogger(__name__)


@dataclass
class Passes:
    spread: OneProcess
    device: torch.device
    half: torch.dtype | None

    def run(
        self,
        feed: Feed,
        batches: Sequence[Batch],
        state: Tensor | None,
        backward: Callable[[Tensor], None] | None = None,
        restart: Callable[[], None] = lambda: None,
    ) -> tuple[list[Statistics], Tensor | None]:
        """The loss and statistics of each pass, and the recurrent state after them.

        A pass that runs out of memory leaves half a gradient behind. So `restart` is called and
        all batches are done again, the failed one in twice as many pieces.
        """
        pieces = [feed.pieces_that_fit(batch) for batch in batches]
        # Within one `autocast` block, torch casts each weight once for all the batches.
        with autocast(self.device, self.half), tf32(bool(self.half and backward)):
            while True:
                found: list[Statistics] = []
                carried = state
                for number, batch in enumerate(batches):
                    is_last = number == len(batches) - 1
                    outcome = self._try(feed, batch, pieces[number], carried, backward, is_last)
                    if outcome is None:
                        pieces[number] = min(2 * pieces[number], len(batch.examples))
                        log.warning(f"out of memory: trying the batch in {pieces[number]} pieces")
                        break
                    found += outcome[0]
                    carried = outcome[1]
                else:
                    return found, carried
                restart()
                torch.cuda.empty_cache()

    def _try(
        self,
        feed: Feed,
        batch: Batch,
        pieces: int,
        state: Tensor | None,
        backward: Callable[[Tensor], None] | None,
        is_last: bool,
    ) -> tuple[list[Statistics], Tensor | None] | None:
        """None if the memory ran out."""
        found, states = [], []
        in_step = isinstance(self.spread, SeveralProcesses)
        for piece, rows in enumerate(np.array_split(np.arange(len(batch.examples)), pieces), 1):
            # The others wait for this process in every pass. So if there are more processes than
            # examples, it takes one of theirs, which counts for nothing.
            is_idle = not len(rows)
            if is_idle and not in_step:
                continue
            examples = batch.whole[:1] if is_idle else batch.examples[rows]
            try:
                is_ready = pieces == 1 and not is_idle
                collated = batch.collated if is_ready else feed.collate(examples, batch.epoch)
                before = None if state is None or is_idle else state[rows[0] : rows[-1] + 1]
                with self.spread.passing(is_last and piece == pieces):
                    loss = self.spread.loss(to_device(collated, self.device), before)
                    if backward:
                        with without_autocast(self.device):
                            backward(loss.total * 0 if is_idle else loss.total)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(examples) == 1:
                    raise feed.cannot_fit(int(examples[0])) from None
                if in_step:  # The others are amid a sum that this process cannot finish.
                    raise BatchTooLarge(feed.padded_size(examples)) from None
                feed.remember_too_large(examples)
                return None
            if not is_idle:
                ratios = {"loss": (loss.total, loss.weight), **loss.statistics}
                found.append({k: (_detached(a), _detached(b)) for k, (a, b) in ratios.items()})
                states += [] if loss.state is None else [loss.state.detach()]
        return found, torch.cat(states) if states else None


def _detached(value: Tensor | float) -> Tensor | float:
    return value.detach() if isinstance(value, Tensor) else value
