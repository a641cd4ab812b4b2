"""Seconds of audio that DeepSpeech2 trains on and decodes per second, on one thread.

It measures the model of config/recipes/an4.yaml, and first runs that recipe if it is not finished.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.recipes import RecipeRun
from seqmill.data.audio.features import compute_features
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ParsedSplit
from seqmill.data.dataset import Dataset
from seqmill.engine.trained.model import TrainedModel
from seqmill.files.audio import read_samples
from seqmill.models.hardware.devices import open_device
from seqmill.training.process_group import ProcessGroup
from seqmill.training.trainer import Trainer

EXPERIMENT = "an4-deepspeech2/train.seed=1"
WARM_UP_STEPS = 5


def seconds_of(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def time_training(recipe: RecipeRun, work: Path, device: torch.device) -> tuple[float, float]:
    """The seconds of one epoch in the trainer, and in a bare loop with its batches in memory.

    The two take turns step by step, so that a change in the machine's speed reaches both.
    """
    variant = recipe.pipeline.variant
    assets = {name: recipe.out(name) for name in ("units", "statistics")}
    build = partial(variant.family.build_model, variant.settings, assets)
    splits = [Dataset(recipe.out(f"encoded.{split}")) for split in ("train", "dev")]
    trainer = Trainer(build, variant.settings.train, *splits, work, device, ProcessGroup())
    batches = [batch.collated for [batch] in trainer.train_feed.updates(0, 0, 0)]
    updates = trainer.train_feed.updates(0, 0, 0)
    model = build()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def trainer_step() -> None:
        trainer.update(next(updates), variant.settings.train.learning_rate)

    def bare_step(batch: object) -> None:
        optimizer.zero_grad()
        loss = model(batch)
        (loss.total / loss.weight).backward()
        optimizer.step()

    totals = dict.fromkeys(("trainer", "bare"), 0.0)
    for batch in batches[:WARM_UP_STEPS]:
        bare_step(batch)
    for number, batch in enumerate(batches):
        # Whoever meets a shape first prepares torch's kernels for it, so each is first in turn.
        steps = [("trainer", trainer_step), ("bare", partial(bare_step, batch))]
        for name, step in reversed(steps) if number % 2 else steps:
            totals[name] += seconds_of(step)
    return totals["trainer"], totals["bare"]


def main() -> None:
    recipe, device = RecipeRun("an4", EXPERIMENT), open_device("cpu", threads=1)
    train, test = (
        list(ParsedSplit(recipe.out(f"parsed.{split}"), Utterance)) for split in ("train", "test")
    )
    train_s, test_s = (sum(each.duration_s for each in split) for split in (train, test))

    with TemporaryDirectory() as work:
        in_trainer, bare = time_training(recipe, Path(work), device)
    speeds = {"training": train_s / in_trainer, "training, bare loop": train_s / bare}

    model = TrainedModel(recipe.out("model"))
    encoded = Dataset(recipe.out("encoded.test"))
    examples = [encoded[index] for index in range(len(encoded))]
    for name, beam in (("greedy", 1), ("beam 64", 64), ("beam 500", 500)):
        outputs = model.search({"beam": beam}).run(examples)
        speeds[f"decoding, {name}"] = test_s / seconds_of(partial(list, outputs))

    for kind in ("log-mel", "linear", "mfcc"):
        settings = recipe.pipeline.variant.settings.features.model_copy(update={"kind": kind})
        waveforms = (read_samples(each.read(), settings.sample_rate) for each in test)
        features = map(partial(compute_features, settings=settings), waveforms)
        speeds[f"features, {kind}"] = test_s / seconds_of(partial(list, features))

    print("Seconds of audio per second")
    for name, speed in speeds.items():
        print(f"  {name:<22}{speed:8,.0f}")
    print(f"A training step takes {in_trainer / bare:.2f} times as long as in the bare loop.")
