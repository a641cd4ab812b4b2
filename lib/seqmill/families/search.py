"""What decoding asks of a family, and the loop that asks it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from seqmill.encoded.batches import fill_batches, sorted_by
from seqmill.encoded.dataset import Example
from seqmill.errors import UserError
from seqmill.networks.memory import is_out_of_memory

log = logging.getLogger(__name__)

# So many examples are sorted by length at a time, whatever the size of the split.
EXAMPLES_PER_BLOCK = 4096


def spread_over(count: int, most: int) -> range:
    """At most `most` indices below `count`, evenly spaced."""
    return range(0, count, -(-count // most))


def nbest_line(number: int, text: str, features: Mapping[str, float], score: float) -> str:
    """One hypothesis of an n-best list, in Moses's format."""
    shown = " ".join(f"{name}= {value:.4f}" for name, value in features.items())
    return f"{number} ||| {text} ||| {shown} ||| {score:.4f}\n"


@dataclass
class Output:
    """The result for one example. A family may subclass it to carry more."""

    text: str


class Search(ABC):
    """Finds a trained model's output. The model is on its device and in evaluation mode."""

    def __init__(self, model: Any, batch_tokens: int) -> None:
        self.model, self.batch_tokens = model, batch_tokens
        self.device = next(model.parameters()).device

    @abstractmethod
    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> Sequence[Output]:
        """One output per example, whatever else is in the batch. `numbers` are their places in
        the split, from which a random search seeds itself."""

    def files(self, number: int, item: Any, output: Any) -> dict[str, str]:
        """What an output adds to each file of the result, by the file's suffix."""
        return {"hyp": output.text + "\n"}

    def run(self, examples: Iterable[Example]) -> Iterator[Output]:
        """Outputs in the order of the examples, found in batches of similar lengths."""
        examples, first = iter(examples), 0
        field = self.model.length_fields[0]
        while block := list(islice(examples, EXAMPLES_PER_BLOCK)):
            sizes = np.array([len(example[field]) for example in block])
            order = sorted_by(np.arange(len(block)), sizes, falling=True)
            outputs: dict[int, Output] = {}
            for batch in fill_batches(order, sizes, self.batch_tokens, None):
                indices = batch.tolist()
                found = self._within_memory([block[i] for i in indices], (batch + first).tolist())
                outputs.update(zip(indices, found, strict=True))
            yield from (outputs[index] for index in range(len(block)))
            first += len(block)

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
