"""The Conformer's training step and joint search beside ESPnet's, and the transducer's memory.

The features and the weights are random, so that nothing needs to be trained. Both models have CTC
and attention, the same sizes and dropout sites, and as many subsampling `channels` as `width`.
ESPnet's has absolute positions, which are faster than its recipes' relative ones. Both searches
keep a beam of 10 for the same number of labels.
"""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.multi30k import first_batches, updates_on
from benchmarks.peers.espnet_conformer import espnet_model, espnet_search, espnet_step
from benchmarks.processes import in_own_process, peak_gigabytes
from benchmarks.timing import seconds_by_turns
from seqmill.data.audio.front_end import STATISTICS_FILE
from seqmill.data.dataset import Dataset, Example, write_dataset
from seqmill.data.text.units import ALPHABET_FILE, SPACE
from seqmill.families.conformer import ConformerSettings
from seqmill.files.atomic import write_json
from seqmill.models.conformer import ConformerModel
from seqmill.models.hardware.devices import open_device
from seqmill.models.hardware.memory import count_parameters
from seqmill.models.heads.transducer import TransducerHead
from seqmill.models.settings.conformer import ModelSettings
from seqmill.search.beam import generate
from seqmill.search.decoders import open_decoder
from seqmill.training.process_group import ProcessGroup
from seqmill.training.trainer import Trainer


class Size(NamedTuple):
    model: dict[str, int]
    units: int
    frames: range
    """Those of each utterance in the batch."""
    labels: int
    rounds: int


SIZES = {
    "6+2 layers, width 144": Size(
        {"layers": 6, "decoder_layers": 2, "width": 144, "feed_forward": 576, "kernel": 15},
        units=30,
        frames=range(300, 264, -3),
        labels=25,
        rounds=5,
    ),
    "12+6 layers, width 256": Size(
        {"layers": 12, "decoder_layers": 6, "width": 256, "feed_forward": 1024, "kernel": 31}
        | {"decoder_feed_forward": 2048},
        units=5000,
        frames=range(620, 560, -15),
        labels=20,
        rounds=3,
    ),
}
FEATURES, BEAM, CTC_WEIGHT = 80, 10, 0.3
UTTERANCES, FRAMES, LABELS, SUBWORDS = 8, 500, 100, 5000
"""Of the transducer's batch. Its frames are the encoder's, after subsampling."""


def made_up_data(size: Size, folder: Path) -> list[Example]:
    """Also writes them to the folder, with their units and statistics."""
    random = np.random.default_rng(0)
    examples = [
        {
            "features": random.standard_normal((frames, FEATURES), np.float32),
            "labels": random.integers(size.units, size=size.labels, dtype=np.int32),
            "frames_needed": np.array([2 * size.labels], np.int32),
        }
        for frames in size.frames
    ]
    write_dataset(examples, folder)
    write_json(folder / ALPHABET_FILE, [SPACE, *(chr(0x4E00 + n) for n in range(size.units - 1))])
    write_json(folder / STATISTICS_FILE, {"mean": [0] * FEATURES, "deviation": [1] * FEATURES})
    return examples


def set_up(size: Size, folder: Path) -> tuple[ConformerSettings, Trainer]:
    settings = ConformerSettings(
        model=size.model | {"channels": size.model["width"]},
        spec_augment={"frequency_masks": 0, "time_masks": 0},
        train={"batch_tokens": len(size.frames) * max(size.frames), "optimizer": "adamw"},
        decode={"decoder": "joint", "beam": BEAM, "ctc_weight": CTC_WEIGHT},
    )
    build = partial(ConformerModel, settings, {"units": folder, "statistics": folder})
    data, device = Dataset(folder), torch.device("cpu")
    return settings, Trainer(build, settings.train, data, data, folder, device, ProcessGroup())


def time_search(
    size: Size, settings: Any, ours: nn.Module, theirs: nn.Module, examples: list[Example]
) -> dict[str, float]:
    """Random weights would write a label for every frame, so both searches are stopped after
    `size.labels`. Each must have kept its whole beam until then."""
    search, lengths = open_decoder(ours.eval(), settings, {}), []

    def stopped(scorer: Any, limits: Tensor, *rest: Any) -> Any:
        found = generate(scorer, limits.clamp(max=size.labels), *rest)
        lengths[:] = [len(each.tokens) for hypotheses in found for each in hypotheses]
        return found

    def our_search() -> list[int]:
        with patch("seqmill.search.joint.generate", stopped):
            list(search.run(examples))
        return lengths

    def checked(name: str) -> None:
        if (found := searches[name]()) != [size.labels] * BEAM * len(examples):
            raise SystemExit(f"The work is not the same: {name} found the lengths {found}.")

    their_search = espnet_search(theirs, examples, BEAM, CTC_WEIGHT, size.labels)
    searches = {"seqmill": our_search, "ESPnet": their_search}
    return seconds_by_turns({name: partial(checked, name) for name in searches}, size.rounds)


def report(what: str, seconds: dict[str, float]) -> None:
    times = "; ".join(f"{name} {1000 * each:,.0f} ms" for name, each in seconds.items())
    print(f"  {what}: {times}; ratio {seconds['ESPnet'] / seconds['seqmill']:.2f}", flush=True)


def compare(name: str, size: Size, folder: Path) -> None:
    examples = made_up_data(size, folder)
    settings, trainer = set_up(size, folder)
    ours, theirs = trainer.model, espnet_model(settings.model, FEATURES, size.units)
    print(f"{name}: {count_parameters(ours):,} parameters (ESPnet {count_parameters(theirs):,})")
    seconds = time_search(size, settings, ours, theirs, examples)
    report(f"joint search, {len(examples)} utterances", seconds)

    ours.train()
    [batch] = first_batches(trainer, len(examples))
    steps = {"seqmill": updates_on(trainer, [batch]), "ESPnet": espnet_step(theirs, examples)}
    report(f"training step, {batch.size:,} frames", seconds_by_turns(steps, size.rounds))


def transducer_memory() -> tuple[float, float, float]:
    """The process's peak before and after the loss's forward and backward pass, and their time."""
    open_device("cpu", threads=1)
    width = ModelSettings().width
    head = TransducerHead(width, width, SUBWORDS, dropout=0.1)
    labels = np.random.default_rng(0).integers(SUBWORDS, size=(UTTERANCES, LABELS))
    targets = head.collate([{"labels": each} for each in labels])
    states = torch.randn(UTTERANCES, FRAMES, width, requires_grad=True)
    before, started = peak_gigabytes(), time.process_time()
    head.loss(states, torch.full((UTTERANCES,), FRAMES), targets).total.backward()
    return before, peak_gigabytes(), time.process_time() - started


def main() -> None:
    for name, size in SIZES.items():
        with TemporaryDirectory() as folder:
            compare(name, size, Path(folder))
    before, peak, seconds = in_own_process(transducer_memory)
    logits = UTTERANCES * FRAMES * (LABELS + 1) * (SUBWORDS + 1) * 4 / 1e9
    print(
        f"The transducer loss takes {seconds:.0f} s and adds {peak - before:.2f} GB to the "
        f"process's {before:.2f} GB: {(peak - before) / logits:.1%} of the logits' {logits:.2f} GB"
    )
