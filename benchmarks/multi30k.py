"""The data and the model of the Multi30k recipe, which the translation benchmarks use."""

from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from pathlib import Path

import torch

from benchmarks.recipes import RecipeRun
from seqmill.data.dataset import Dataset
from seqmill.families.transformer import TransformerFamily, TransformerSettings
from seqmill.models.transformer import Transformer
from seqmill.training.feed import Batch
from seqmill.training.process_group import ProcessGroup
from seqmill.training.trainer import Trainer

TINY = "multi30k-tiny"


@cache
def run_of(experiment: str) -> RecipeRun:
    return RecipeRun("multi30k", experiment)


def output_of(name: str, experiment: str = TINY) -> Path:
    """The `out/` of one of an experiment's jobs, which is run if it has not been."""
    return run_of(experiment).out(name)


def trainer_for(
    work: Path,
    settings: TransformerSettings,
    model: type = Transformer,
    data_of: str = TINY,
) -> Trainer:
    subwords = TransformerFamily().preparations(settings)
    build = partial(model, settings, {name: output_of(name, data_of) for name in subwords})
    splits = (Dataset(output_of(f"encoded.{split}", data_of)) for split in ("train", "dev"))
    return Trainer(build, settings.train, *splits, work, torch.device("cpu"), ProcessGroup())


def first_batches(trainer: Trainer, count: int) -> list[Batch]:
    return [update[0] for update in islice(trainer.train_feed.updates(0, 0, threads=0), count)]


def updates_on(trainer: Trainer, batches: list[Batch]) -> Callable[[], None]:
    """The trainer's whole step on each batch: reading, collation, passes, clipping and Adam."""

    def run() -> None:
        for batch in batches:
            batch.collated = trainer.train_feed.collate(batch.examples, epoch=0)
            trainer.update([batch], trainer.settings.learning_rate)

    return run
