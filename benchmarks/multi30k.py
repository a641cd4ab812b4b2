"""The data and the model of the Multi30k recipe, which the translation benchmarks use."""

import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from seqmill.encoded.dataset import Dataset
from seqmill.families.transformer.model import Transformer
from seqmill.families.transformer.settings import TransformerSettings
from seqmill.plan.plan import Plan
from seqmill.store.folder import JobFolder, results_folder
from seqmill.training.feed import Batch
from seqmill.training.process_group import ProcessGroup
from seqmill.training.trainer import Trainer

RECIPE = Path("config/recipes/multi30k.yaml")


@cache
def tiny_pipeline() -> Any:
    return Plan.read([RECIPE], results_folder()).pipelines["multi30k-tiny"]


@cache
def output_of(name: str) -> Path:
    """The `out/` of one of `multi30k-tiny`'s jobs, which is run if it has not been."""
    job = tiny_pipeline().model if name == "model" else tiny_pipeline().job(name)
    folder = JobFolder.at(results_folder(), job.address)
    if not folder.done.exists():
        command = [sys.executable, "-m", "snakemake", "--cores=all", str(folder.done)]
        subprocess.run([*command, f"--configfile={RECIPE}"], check=True)
    return folder.out


def trainer_for(work: Path, settings: TransformerSettings, model: type = Transformer) -> Trainer:
    build = partial(model, settings, {"bpe": output_of("bpe")})
    splits = (Dataset(output_of(f"encoded.{split}")) for split in ("train", "dev"))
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
