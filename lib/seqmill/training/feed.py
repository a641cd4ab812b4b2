"""From a dataset to the collated batches that this process computes."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from seqmill.encoded.dataset import Dataset, Windows
from seqmill.errors import UserError
from seqmill.networks.model import Model
from seqmill.training.batching import Batching
from seqmill.training.process_group import ProcessGroup
from seqmill.training.settings import TrainSettings

log = logging.getLogger(__name__)


@dataclass
class Batch:
    examples: np.ndarray
    """The indices of this process's share of the batch."""
    size: int
    """The real tokens or frames of the whole batch."""
    epoch: int | None
    """Seeds augmentation. None when scoring, which has none."""
    collated: Any = None


class Feed:
    """One split, as the trainer sees it."""

    def __init__(
        self,
        name: str,
        dataset: Dataset,
        model: Model,
        settings: TrainSettings,
        group: ProcessGroup,
    ) -> None:
        self.name, self._model, self._group = name, model, group
        self._data: Dataset | Windows = dataset
        if settings.order == "stream":
            self._data = _windows(name, dataset, settings, model.length_unit)
        if name != "train":  # Validation takes the split whole, however short it is.
            rows = min(settings.max_seqs or 0, len(self._data)) or settings.max_seqs
            whole = {"partition_epoch": 1, "max_length": None, "max_seqs": rows}
            settings = settings.model_copy(update=whole)
        self._settings = settings

        lengths = [self._data.lengths(field) for field in model.length_fields]
        self.sizes = reduce(np.maximum, lengths)
        self.left_out: dict[str, int] = {}
        examples = self._usable_examples()
        self.count = len(examples)
        self._batching = Batching(settings, examples, self.sizes, lengths[0])
        self.size_of_pass = self._batching.size_of_pass

    @property
    def shortening(self) -> str:
        """What to tell a user whose example is too long for the memory."""
        if self._settings.order == "stream":
            return "Lower `train.batch_tokens`"
        return "Set `train.max_length` below that" if self.name == "train" else "Shorten it"

    def updates(self, epoch: int, skip: int, threads: int) -> Iterator[list[Batch]]:
        """The batches of each update of an epoch, after the first `skip` batches."""
        indices = islice(self._batching.epoch(epoch), skip, None)
        batches = self._read_ahead((self._share(batch, epoch) for batch in indices), threads)
        while update := list(islice(batches, self._settings.accumulate)):
            yield update

    def for_scoring(self, threads: int) -> Iterator[Batch]:
        shares = (self._share(batch, None) for batch in self._batching.for_scoring())
        return self._read_ahead(shares, threads)

    def collate(self, indices: np.ndarray, epoch: int | None) -> Any:
        examples = [self._data[index] for index in indices.tolist()]
        if epoch is not None and type(self._model).augment is not Model.augment:
            # Seeded by the example, so neither a resume nor a split batch changes what it draws.
            examples = [
                self._model.augment(
                    example, np.random.default_rng([self._settings.seed, epoch, index, 1])
                )
                for index, example in zip(indices.tolist(), examples, strict=True)
            ]
        return self._model.collate(examples)

    def _usable_examples(self) -> np.ndarray:
        settings = self._settings
        reasons = self._model.unusable(self._data)
        if settings.max_length:
            reasons["longer than `train.max_length`"] = self.sizes > settings.max_length
        usable = np.ones(len(self._data), bool)
        for reason, mask in reasons.items():
            if count := int((mask & usable).sum()):
                self.left_out[reason] = count
                log.info(f"{self.name}: {count:,} example(s) have no part in the loss: {reason}")
            usable &= ~mask
        if not usable.any():
            causes = ", ".join(self.left_out) or "it is empty"
            raise UserError(f"the {self.name} split has no usable example: {causes}")
        if settings.batch_tokens and (long := (self.sizes[usable] > settings.batch_tokens).sum()):
            log.warning(
                f"{self.name}: {long:,} example(s) exceed `train.batch_tokens`, and go alone"
            )
        return np.arange(len(usable), dtype=np.int32)[usable]

    def _share(self, indices: np.ndarray, epoch: int | None) -> Batch:
        mine = indices[self._group.rank :: self._group.size]
        return Batch(mine, int(self.sizes[indices].sum()), epoch)

    def _collated(self, batch: Batch) -> Batch:
        if len(batch.examples):
            batch.collated = self.collate(batch.examples, batch.epoch)
        return batch

    def _read_ahead(self, batches: Iterable[Batch], threads: int) -> Iterator[Batch]:
        """Collate on spare threads while a GPU computes. No signal can kill these by themselves."""
        if not threads:
            yield from map(self._collated, batches)
            return
        with ThreadPoolExecutor(threads) as pool:
            pending: deque[Future[Batch]] = deque()
            for batch in batches:
                pending.append(pool.submit(self._collated, batch))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)


def _windows(name: str, dataset: Dataset, settings: TrainSettings, unit: str) -> Windows:
    rows, steps = settings.max_seqs or 1, Windows.steps_in(dataset)
    width = (settings.batch_tokens or 1) // rows
    if name != "train":
        return Windows(dataset, max(1, min(width, steps)))
    if steps < (needed := rows * width * settings.partition_epoch):
        raise UserError(
            f"the train split has {steps:,} {unit} to predict, and one batch in each epoch needs "
            f"{needed:,}. Lower `train.batch_tokens`"
            + " or `train.partition_epoch`" * (settings.partition_epoch > 1)
            + ", or bring more data."
        )
    return Windows(dataset, width)
