"""Forward and backward passes over batches, in smaller pieces when memory runs out."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqmill.errors import UserError
from seqmill.networks.devices import autocast, to_device
from seqmill.networks.memory import estimate, is_out_of_memory
from seqmill.networks.model import Model
from seqmill.training.feed import Batch, Feed
from seqmill.training.state import Sums, add_sums

log = logging.getLogger(__name__)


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
        pieces = [1] * len(batches)
        while True:
            restart()
            sums: Sums = {}
            carried = state
            for number, batch in enumerate(batches):
                outcome = self._try(feed, batch, pieces[number], carried, backward)
                if outcome is None:
                    pieces[number] = min(2 * pieces[number], len(batch.examples))
                    log.warning(f"out of memory: trying the batch in {pieces[number]} pieces")
                    torch.cuda.empty_cache()
                    break
                add_sums(sums, outcome[0])
                carried = outcome[1]
            else:
                return sums, carried

    def _try(
        self,
        feed: Feed,
        batch: Batch,
        pieces: int,
        state: Tensor | None,
        backward: Callable[[Tensor], None] | None,
    ) -> tuple[Sums, Tensor | None] | None:
        sums: Sums = {}
        states = []
        for rows in np.array_split(np.arange(len(batch.examples)), pieces):
            if not len(rows):  # More processes than examples.
                continue
            examples = batch.examples[rows]
            try:
                collated = batch.collated if pieces == 1 else feed.collate(examples, batch.epoch)
                before = None if state is None else state[rows[0] : rows[-1] + 1]
                with autocast(self.device, self.half):
                    loss = self.model(to_device(collated, self.device), before)
                if backward:
                    backward(loss.total)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(rows) == 1:
                    raise self._cannot_fit(feed, int(examples[0])) from None
                return None
            ratios = {"loss": (loss.total, loss.weight), **loss.statistics}
            add_sums(sums, {name: list(map(_number, pair)) for name, pair in ratios.items()})
            if loss.state is not None:
                states.append(loss.state.detach())
        return sums, torch.cat(states) if states else None

    def _cannot_fit(self, feed: Feed, example: int) -> UserError:
        return UserError(
            f"out of memory on example {example + 1} of the {feed.name} split by itself (length "
            f"{feed.sizes[example]:,}; the median is {int(np.median(feed.sizes)):,}). "
            f"{feed.shortening}, or lower {self.model.size_settings}: "
            f"{estimate(self.model)}."
        )


def _number(value: Tensor | float) -> float:
    return float(value.detach() if isinstance(value, Tensor) else value)
