"""What decoding asks of a family, and the loop that asks it."""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from seqmill.data.batches import fill_batches, sorted_by
from seqmill.data.corpora.splits import ParsedSplit
from seqmill.data.dataset import Dataset, Example
from seqmill.errors import UserError
from seqmill.models.ensemble import members_of
from seqmill.models.hardware.memory import is_out_of_memory
from seqmill.search.tuning import Grid, dev_error, grid_of, scaled
from seqmill.tasks.outputs import PROMPT_FILE, Output

log = logging.getLogger(__name__)

# So many examples are sorted by length at a time, whatever the size of the split.
EXAMPLES_PER_BLOCK = 4096


def spread_over(count: int, most: int) -> range:
    """At most `most` indices below `count`, evenly spaced."""
    return range(0, count, -(-count // most))


class Search(ABC):
    """Finds a trained model's output. The model is on its device and in evaluation mode."""

    ignored: Mapping[str, str] = {}
    """The `decode` settings that this search does not use, each with the reason. `predict` refuses
    a keyword that changes one."""
    weights: Mapping[str, float] = {}
    """Those of its language model, as they are set or were tuned."""

    def __init__(self, model: Any, batch_tokens: int) -> None:
        self.model, self.batch_tokens = model, batch_tokens
        self.device = next(model.parameters()).device

    @abstractmethod
    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> Sequence[Output]:
        """One output per example, whatever else is in the batch. `numbers` are their places in
        the split, from which a random search seeds itself."""

    def files(self, number: int, item: Any, output: Any) -> dict[str, str]:
        """What an output adds to each file of the result, by the file's suffix."""
        model = members_of(self.model)[0]
        if alterations := model.alterations(item):
            output = replace(output, alterations=output.alterations | alterations)
        prompt = None if number else model.prompt_as_read(item)
        return output.lines(number, item) | ({PROMPT_FILE: prompt} if prompt else {})

    def scored(
        self, examples: Sequence[Example], numbers: Sequence[int]
    ) -> Callable[[], Sequence[Output]]:
        """Do the work that `weights` cannot change, and return the rest, for tuning to repeat."""
        return partial(self.search, examples, numbers)

    def start_tuning(self, tuning: Any) -> Grid:
        """The `weights` to try on dev, given the `tuning` section."""
        return grid_of(tuning, dev_error, lm_weight=scaled)

    def between_batches(self) -> object:
        """A training that decodes dev puts its check for a stop request here."""
        return None

    def run(self, examples: Iterable[Example]) -> Iterator[Output]:
        """Outputs in the order of the examples, found in batches of similar lengths."""
        examples, first = iter(examples), 0
        field = self.model.length_fields[0]
        while block := list(islice(examples, EXAMPLES_PER_BLOCK)):
            outputs: dict[int, Output] = {}
            for batch in self.batches_of(np.array([len(example[field]) for example in block])):
                self.between_batches()
                indices = batch.tolist()
                found = self._within_memory([block[i] for i in indices], (batch + first).tolist())
                outputs.update(zip(indices, found, strict=True))
            yield from (outputs[index] for index in range(len(block)))
            first += len(block)

    def batches_of(self, sizes: np.ndarray) -> Iterator[np.ndarray]:
        """The indices in each batch, for examples of these lengths. No batch spans two blocks."""
        for first in range(0, len(sizes), EXAMPLES_PER_BLOCK):
            block = np.arange(first, min(first + EXAMPLES_PER_BLOCK, len(sizes)))
            yield from fill_batches(
                sorted_by(block, sizes, falling=True), sizes, self.batch_tokens, None
            )

    def _within_memory(self, examples: list[Example], numbers: list[int]) -> list[Output]:
        try:
            with torch.inference_mode():
                return list(self.search(examples, numbers))
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if len(examples) == 1:
            raise UserError(
                f"out of memory on input {numbers[0] + 1} by itself. Shorten it, or narrow the "
                "search in `decode`."
            )
        log.warning(f"out of memory: searching {len(examples)} inputs in two halves")
        half = len(examples) // 2
        return [
            *self._within_memory(examples[:half], numbers[:half]),
            *self._within_memory(examples[half:], numbers[half:]),
        ]


class SplitSearch:
    """A search over a stored split, batch by batch, so that batches can be shared out and saved."""

    def __init__(self, search: Search, items: ParsedSplit, examples: Dataset) -> None:
        self._search, self._items, self._examples = search, items, examples
        # A family with a loop of its own gets the whole split as one batch.
        self._has_own_loop = type(search).run is not Search.run
        sizes = examples.lengths(search.model.length_fields[0])
        self.batches = (
            [np.arange(len(sizes))] if self._has_own_loop else list(search.batches_of(sizes))
        )

    def texts(self, numbers: Sequence[int]) -> Iterator[dict[int, dict[str, str]]]:
        """For each of these batches: by item, what it adds to each file of the result."""
        if self._has_own_loop and numbers:
            outputs = self._search.run(map(self._examples.__getitem__, range(len(self._examples))))
            pairs = enumerate(zip(self._items, outputs, strict=True))
            yield {index: self._search.files(index, *pair) for index, pair in pairs}
            return
        by_block = defaultdict(list)
        for number in numbers:
            by_block[int(self.batches[number][0]) // EXAMPLES_PER_BLOCK].append(
                self.batches[number]
            )
        blocks = self._items.blocks(EXAMPLES_PER_BLOCK, by_block)
        for items, batches in zip(blocks, by_block.values(), strict=True):
            for indices in map(np.ndarray.tolist, batches):
                found = self._search._within_memory([self._examples[i] for i in indices], indices)
                yield {
                    index: self._search.files(index, items[index % EXAMPLES_PER_BLOCK], output)
                    for index, output in zip(indices, found, strict=True)
                }
