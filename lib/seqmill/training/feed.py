"""From a dataset to the collated batches that this process computes."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from typing import Any

import numpy as np

from seqmill.data.dataset import Dataset, Windows
from seqmill.data.mixture import JoinedExamples, Mixture
from seqmill.errors import UserError
from seqmill.models.hardware.devices import device_of, is_gpu, pinned
from seqmill.models.hardware.memory import estimate
from seqmill.models.model import Model
from seqmill.models.own_parts import own_parts_in
from seqmill.training.batching import Batching
from seqmill.training.process_group import ProcessGroup
from seqmill.training.settings import TrainSettings
from seqmill.wording import counted

log = logging.getLogger(__name__)

MOST_GROWTH = 1.5
"""Batches are merged only while padding makes them at most this many times as large as apart."""
SHARE_THAT_FITS = 0.9
"""After a batch has run out of memory, later ones stay within this share of its size."""


@dataclass
class Batch:
    examples: np.ndarray
    """The indices of this process's share of the batch."""
    whole: np.ndarray
    """Those of all processes. They decide how it is cut or merged, so that all do so alike."""
    size: int
    """The real tokens or frames of the whole batch."""
    epoch: int | None
    """Seeds augmentation. None when scoring, which has none."""
    collated: Any = None
    count: int = 1
    """How many of the epoch's batches were merged into this one."""


class Feed:
    """One split, as the trainer sees it."""

    def __init__(
        self,
        name: str,
        dataset: Dataset | Mixture,
        model: Model,
        settings: TrainSettings,
        group: ProcessGroup,
    ) -> None:
        self.name, self._model, self._group = name, model, group
        mixture = dataset if isinstance(dataset, Mixture) else None
        datasets = list(dataset.datasets.values()) if isinstance(dataset, Mixture) else [dataset]
        self._members: Sequence[Dataset | Windows] = datasets
        if settings.order == "stream":
            self._members = _windows(name, datasets, settings, model.length_unit)
        self._data = JoinedExamples(self._members) if mixture else self._members[0]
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
        quotas = self._quotas(mixture, examples) if mixture else ()
        self._batching = Batching(settings, examples, self.sizes, lengths[0], quotas)
        self.size_of_pass = self._batching.size_of_pass

        self._device, self._largest_that_fits = device_of(model), math.inf
        # A stream's batches follow on from each other, and the user's own layers and loss terms
        # may compare the examples of a batch.
        is_independent = settings.order != "stream" and not own_parts_in(model).places
        self._merges = model.merges_batches and is_independent and is_gpu(self._device)

    def updates(self, epoch: int, skip: int, threads: int) -> Iterator[list[Batch]]:
        """The batches of each update of an epoch, after the first `skip` batches."""
        indices = islice(self._batching.epoch(epoch), skip, None)
        shares = (self._share(batch, epoch) for batch in indices)
        accumulate = self._settings.accumulate
        updates = iter(lambda: self._merged(list(islice(shares, accumulate))), [])
        update: list[Batch] = []
        for batch in self._read_ahead(chain.from_iterable(updates), threads):
            update.append(batch)
            if sum(each.count for each in update) == accumulate:
                yield update
                update = []
        if update:
            yield update

    def for_scoring(self, threads: int) -> Iterator[Batch]:
        shares = (self._share(batch, None) for batch in self._batching.for_scoring())
        return self._read_ahead(shares, threads)

    def remember_too_large(self, examples: np.ndarray) -> None:
        """These ran out of memory together, so no batch as large is tried again in this job."""
        self.keep_within(SHARE_THAT_FITS * self.padded_size(examples))

    def keep_within(self, padded_size: float) -> None:
        self._largest_that_fits = min(self._largest_that_fits, padded_size)

    def padded_size(self, examples: np.ndarray) -> int:
        return len(examples) * self._longest(examples)

    def cannot_fit(self, example: int) -> UserError:
        """The error for an example that is too long for the memory."""
        remedy = "Set `train.max_length` below that" if self.name == "train" else "Shorten it"
        if self._settings.order == "stream":
            remedy = "Lower `train.batch_tokens`"
        return UserError(
            f"out of memory on example {example + 1} of the {self.name} split by itself (length "
            f"{self.sizes[example]:,}; the median is {int(np.median(self.sizes)):,}). "
            f"{remedy}, or lower {self._model.size_settings}: {estimate(self._model)}."
        )

    def pieces_that_fit(self, batch: Batch) -> int:
        """Into how many pieces the batch must be cut, by what is known of the memory."""
        if (size := self._size_of_share(batch.whole)) <= self._largest_that_fits:
            return 1
        count = math.ceil(len(batch.whole) / self._group.size)
        return math.ceil(count / max(1, int(count * self._largest_that_fits / size)))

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

    def _quotas(self, mixture: Mixture, usable: np.ndarray) -> list[tuple[np.ndarray, int]]:
        members = np.split(usable, usable.searchsorted(np.cumsum([*map(len, self._members)])[:-1]))
        for name, own in zip(mixture.datasets, members, strict=True):
            if not len(own):
                raise UserError(f"the corpus `{name}` has no usable example in its train split")
        quotas = mixture.quotas(list(map(len, members)))
        for name, own, quota in zip(mixture.datasets, members, quotas, strict=True):
            log.info(f"{name}: {quota:,} examples in each pass, of its {len(own):,}")
        return list(zip(members, quotas, strict=True))

    def _usable_examples(self) -> np.ndarray:
        settings, masks = self._settings, list(map(self._model.unusable, self._members))
        reasons = {reason: np.concatenate([each[reason] for each in masks]) for reason in masks[0]}
        if settings.max_length:
            reasons["longer than `train.max_length`"] = self.sizes > settings.max_length
        usable = np.ones(len(self._data), bool)
        for reason, mask in reasons.items():
            if count := int((mask & usable).sum()):
                self.left_out[reason] = count
                examples = counted(count, "example has", "examples have")
                log.info(f"{self.name}: {examples} no part in the loss: {reason}")
            usable &= ~mask
        if not usable.any():
            causes = ", ".join(self.left_out) or "it is empty"
            raise UserError(f"the {self.name} split has no usable example: {causes}")
        if settings.batch_tokens and (long := (self.sizes[usable] > settings.batch_tokens).sum()):
            examples = counted(long, "example exceeds", "examples exceed")
            log.warning(f"{self.name}: {examples} `train.batch_tokens`, and will be batched alone")
        return np.arange(len(usable), dtype=np.int32)[usable]

    def _share(self, whole: np.ndarray, epoch: int | None, count: int = 1) -> Batch:
        mine = whole[self._group.rank :: self._group.size]
        return Batch(mine, whole, int(self.sizes[whole].sum()), epoch, count=count)

    def _longest(self, examples: np.ndarray) -> int:
        return int(self.sizes[examples].max(initial=0))

    def _size_of_share(self, whole: np.ndarray) -> int:
        """With its padding, and at most, in any process."""
        return math.ceil(len(whole) / self._group.size) * self._longest(whole)

    def _merged(self, batches: list[Batch]) -> list[Batch]:
        """The batches of one update, with those of similar lengths joined where they fit.

        A GPU launches as many kernels for a small batch as for a large one. Losses are sums over
        examples, so the update stays the same.
        """
        if not self._merges:
            return batches
        merged: list[Batch] = []
        size_apart = 0  # Of the batches in `merged[-1]`.
        for batch in sorted(batches, key=lambda each: self._longest(each.whole)):
            size_apart += self._size_of_share(batch.whole)
            if merged:
                whole = np.concatenate([merged[-1].whole, batch.whole])
                limit = min(MOST_GROWTH * size_apart, self._largest_that_fits)
                if self._size_of_share(whole) <= limit:
                    merged[-1] = self._share(whole, batch.epoch, merged[-1].count + 1)
                    continue
            merged.append(batch)
            size_apart = self._size_of_share(batch.whole)
        return merged

    def _collated(self, batch: Batch) -> Batch:
        if len(batch.examples):
            batch.collated = pinned(self.collate(batch.examples, batch.epoch), self._device)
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


def _windows(
    name: str, datasets: list[Dataset], settings: TrainSettings, unit: str
) -> list[Windows]:
    rows, steps = settings.max_seqs or 1, sum(map(Windows.steps_in, datasets))
    width = (settings.batch_tokens or 1) // rows
    if name != "train":
        return [Windows(each, max(1, min(width, steps))) for each in datasets]
    if steps < (needed := rows * width * settings.partition_epoch):
        raise UserError(
            f"the train split has {steps:,} {unit} to predict, and one batch in each epoch needs "
            f"{needed:,}. Lower `train.batch_tokens`"
            + " or `train.partition_epoch`" * (settings.partition_epoch > 1)
            + ", or bring more data."
        )
    return [Windows(each, width) for each in datasets]
