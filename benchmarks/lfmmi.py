"""Forward-backward's share of a training step, and the LSTM layer against torch's, on one thread.

The step is that of `an4-tdnn-lstm` in config/recipes/an4.yaml, whose data is prepared first.
"""

import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

from benchmarks.timing import seconds_by_turns
from seqmill.data.dataset import Dataset
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.folder import JobFolder, results_folder
from seqmill.models.hardware.devices import open_device
from seqmill.models.layers.lstm import Lstm
from seqmill.models.settings.tdnn_lstm import ModelSettings
from seqmill.models.tdnn_lstm import TdnnLstm
from seqmill.training.process_group import ProcessGroup
from seqmill.training.trainer import Trainer

RECIPE, EXPERIMENT = Path("config/recipes/an4.yaml"), "an4-tdnn-lstm/train.seed=1"
WARM_UP_UPDATES, BATCHES, ROUNDS = 50, 15, 5
ORIGINAL = ModelSettings(width=1024, cells=1024, projection=512, recurrent=256)


def prepared() -> Pipeline:
    command = ["snakemake", "--cores", "all", "--quiet", "--configfile", str(RECIPE)]
    subprocess.run(
        [sys.executable, "-m", *command, "--until", "encode", "--", EXPERIMENT],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return Plan.read([RECIPE], results_folder()).pipelines[EXPERIMENT]


def time_step(pipeline: Pipeline, work: Path, device: torch.device) -> dict[str, float]:
    def out(job: str) -> Path:
        return JobFolder.at(results_folder(), pipeline.job(job).address).out

    settings = pipeline.variant.settings
    assets = {name: out(name) for name in ("graphs", "statistics")}
    splits = [Dataset(out(f"encoded.{split}")) for split in ("train", "dev")]
    trainer = Trainer(
        partial(TdnnLstm, settings, assets), settings.train, *splits, work, device, ProcessGroup()
    )
    updates, model = trainer.train_feed.updates(0, 0, 0), trainer.model

    def train_on(some: list) -> None:
        for update in some:
            trainer.update(update, settings.train.learning_rate)

    train_on(list(islice(updates, WARM_UP_UPDATES)))  # So that the outputs are no longer zero.
    timed = list(islice(updates, BATCHES))
    batches = [batch.collated for [batch] in timed]
    with torch.no_grad():
        scores = [model.output(model.hidden(*batch.speech[:2])[0]) for batch in batches]

    def forward_backward(graph_of: Callable) -> None:
        for batch, each in zip(batches, scores, strict=True):
            graph_of(batch).forward_backward(each, batch.speech.lengths)

    rivals = {
        "step": partial(train_on, timed),
        "numerator": partial(forward_backward, lambda batch: batch.numerators),
        "denominator": partial(forward_backward, lambda batch: model.denominator),
    }
    return {name: total / BATCHES for name, total in seconds_by_turns(rivals, ROUNDS).items()}


def time_lstm(settings: ModelSettings, num_frames: int, batch_size: int) -> dict[str, float]:
    """Forward and backward. Like torch's, the layer feeds its whole projection back here."""
    settings = settings.model_copy(update={"recurrent": settings.projection, "dropout": 0.2})
    layers = {
        "own": Lstm(settings.width, settings),
        "torch": nn.LSTM(settings.width, settings.cells, proj_size=settings.projection),
    }
    inputs = torch.randn(num_frames, batch_size, settings.width, requires_grad=True)

    def both_passes(layer: Callable[[Tensor], tuple[Tensor, object]]) -> None:
        layer(inputs)[0].square().sum().backward()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "LSTM with projections is not supported with oneDNN")
        return seconds_by_turns({k: partial(both_passes, v) for k, v in layers.items()}, ROUNDS)


def main() -> None:
    pipeline, device = prepared(), open_device("cpu", threads=1)
    with TemporaryDirectory() as work:
        seconds = time_step(pipeline, Path(work), device)
    step = seconds.pop("step")
    print(f"A training step takes {1000 * step:.0f} ms, of which")
    for name, part in {**seconds, "forward-backward": sum(seconds.values())}.items():
        print(f"  {name:<18}{part / step:6.1%}")

    print("The LSTM layer, with peepholes and dropout, against torch.nn.LSTM")
    sizes = {"AN4's": (pipeline.variant.settings.model, 90, 8), "AMI's": (ORIGINAL, 50, 16)}
    for name, (settings, num_frames, batch_size) in sizes.items():
        seconds = time_lstm(settings, num_frames, batch_size)
        print(
            f"  {name} size, {batch_size} x {num_frames} frames: {1000 * seconds['own']:.0f} ms, "
            f"{seconds['own'] / seconds['torch']:.2f} times torch's"
        )
