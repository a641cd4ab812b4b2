"""The order of examples and their division into batches: a pure function of seed and epoch."""

from collections.abc import Iterator, Sequence

import numpy as np

from seqmill.data.batches import fill_batches, sorted_by
from seqmill.errors import UserError
from seqmill.training.settings import BATCH_SHUFFLES, LAPLACE, TrainSettings
from seqmill.wording import counted

# `bucketed` sorts this many batches' worth of shuffled examples at a time.
BATCHES_PER_POOL = 100


class Batching:
    """The batches of each epoch, as arrays of example indices.

    `sizes` counts against the token budget, and `lengths` is what the sorting orders sort by. In a
    mixture, `quotas` has the examples of each member, and how many of them each pass takes.
    """

    def __init__(
        self,
        settings: TrainSettings,
        examples: np.ndarray,
        sizes: np.ndarray,
        lengths: np.ndarray,
        quotas: Sequence[tuple[np.ndarray, int]] = (),
    ) -> None:
        self._settings, self._all, self._quotas = settings, examples, quotas
        self._sizes, self._lengths = sizes, lengths
        self._ordered: tuple[int, np.ndarray] | None = None
        # Parts hold a multiple of this many examples.
        self._unit = (settings.max_seqs or 1) if settings.order == "stream" else 1
        self._examples = self._examples_of_pass(0)
        if len(self._examples) < settings.partition_epoch * self._unit:
            raise UserError(
                f"the split has {counted(len(examples), 'example')}, which is too few for "
                f"{counted(settings.partition_epoch, 'part')} of at least {self._unit}. Lower "
                "`train.partition_epoch` or `train.max_seqs`, or bring more data."
            )
        self.size_of_pass = int(sizes[self._examples].sum(dtype=np.int64))
        """That of the first. A mixture's other passes are about as long."""

    def _examples_of_pass(self, number: int) -> np.ndarray:
        shares = [self._share(place, number) for place in range(len(self._quotas))]
        examples, rows = np.concatenate(shares) if shares else self._all, self._unit
        # In a stream, each row of a batch continues that of the batch before.
        return examples[: len(examples) // rows * rows].reshape(rows, -1).T.ravel()

    def _share(self, place: int, number: int) -> np.ndarray:
        """A member goes on where the last pass left it, so it repeats no example before it has
        shown all. It is shuffled anew each time round, unless its order matters."""
        (own, quota), settings = self._quotas[place], self._settings
        first, offset = divmod(number * quota, len(own))
        rounds = range(first, first + (offset + quota) // len(own) + 1)
        draws = (np.random.default_rng([settings.seed, place, each, 2]) for each in rounds)
        is_ordered = settings.order in ("file", "stream")
        orders = [own if is_ordered else draw.permutation(own) for draw in draws]
        return np.concatenate(orders)[offset : offset + quota]

    def epoch(self, epoch: int) -> Iterator[np.ndarray]:
        """The batches of an epoch, counted from 0."""
        settings = self._settings
        number, part = divmod(epoch, settings.partition_epoch)
        name = "sorted" if settings.sortagrad and number == 0 else settings.order
        if self._ordered is None or self._ordered[0] != number:
            self._examples = self._examples_of_pass(number)
            self._ordered = (number, self._order_of_pass(name, number))
        units = self._ordered[1].reshape(-1, self._unit)
        order = np.array_split(units, settings.partition_epoch)[part].ravel()
        random = np.random.default_rng([settings.seed, number, part])
        if name == "bucketed":
            return self._bucketed(order, random)
        if name in BATCH_SHUFFLES:
            return self._batch_shuffled(order, random, clipped=name.endswith("clipped"))
        return self._fill(order)

    def for_scoring(self) -> Iterator[np.ndarray]:
        """Every example once, with the least padding."""
        if self._settings.order == "stream":
            return self._fill(self._examples)
        return self._fill(sorted_by(self._examples, self._sizes))

    def _fill(self, order: np.ndarray) -> Iterator[np.ndarray]:
        settings = self._settings
        return fill_batches(order, self._sizes, settings.batch_tokens, settings.max_seqs)

    def _order_of_pass(self, name: str, number: int) -> np.ndarray:
        if name in ("file", "stream"):
            return self._examples
        if name in ("sorted", "sorted_reverse"):
            return sorted_by(self._examples, self._lengths, falling=name == "sorted_reverse")
        if laplace := LAPLACE.fullmatch(name):
            order = self._shuffled(number // int(laplace["passes"] or 1))
            return self._laplace(order, laplace["bins"] or "2")
        return self._shuffled(number)

    def _shuffled(self, number: int) -> np.ndarray:
        return np.random.default_rng([self._settings.seed, number]).permutation(self._examples)

    def _laplace(self, order: np.ndarray, bins: str) -> np.ndarray:
        """Lengths that rise and fall from bin to bin, as in RETURNN."""
        count = max(1, len(order) // int(bins[1:])) if bins.startswith(".") else int(bins)
        for index in range(count):
            span = slice(index * len(order) // count, (index + 1) * len(order) // count)
            order[span] = sorted_by(order[span], self._lengths, falling=index % 2 == 1)
        return order

    def _bucketed(self, order: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
        settings = self._settings
        per_batch = settings.max_seqs or len(order)
        if settings.batch_tokens:
            fitting = settings.batch_tokens * len(self._examples) // max(1, self.size_of_pass)
            per_batch = min(per_batch, max(1, fitting))
        for pool in np.array_split(order, max(1, len(order) // (BATCHES_PER_POOL * per_batch))):
            batches = list(self._fill(sorted_by(pool, self._sizes)))
            yield from (batches[index] for index in random.permutation(len(batches)))

    def _batch_shuffled(
        self, order: np.ndarray, random: np.random.Generator, *, clipped: bool
    ) -> Iterator[np.ndarray]:
        """The offset gives each example other neighbours from pass to pass."""
        order = sorted_by(order, self._lengths)
        head, rest = np.split(order, [random.integers(len(next(self._fill(order))))])
        batches = list(self._fill(rest))
        tail = [batches.pop()] if len(batches[-1]) < (self._settings.max_seqs or 0) else []
        yield from (batches[index] for index in random.permutation(len(batches)))
        if not (clipped and batches):
            yield from tail
            yield from self._fill(head)
