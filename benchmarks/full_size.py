"""The full-size recipes as workloads with made-up data, at their own widths or at tiny ones."""

from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import yaml
from sentencepiece import SentencePieceTrainer

from seqmill.data.audio.front_end import STATISTICS_FILE
from seqmill.data.graphs.settings import GraphsJob
from seqmill.data.graphs.training_graphs import build_training_graphs
from seqmill.data.text.bpe import END, MODEL_FILE, UNKNOWN
from seqmill.files.atomic import write_json
from seqmill.settings import merged
from tests.gpu.made_up import (
    CHECKOUT,
    conformer_assets,
    made_up,
    pretrained_assets,
    released_assets,
)
from tests.gpu.workloads import Workload
from tests.huggingface import tiny

WMT_SOURCE_WORDS, WMT_TARGET_WORDS = 46_300, 34_908
COMPUTING_SECTIONS = ("model", "objective", "speaker_vector_size", "train", "decode")


@dataclass
class Recipe:
    experiment: str | None
    """As `<file in config/recipes>/<experiment>`. None stands for the Transformer's defaults."""
    update: str
    """What one update is of."""
    lengths: list[int]
    """Of the examples of one update."""
    narrow: dict[str, Any]
    """Changes that make it cheap, and leave its depth and its number of launches as they are."""
    changes: dict[str, Any] = field(default_factory=dict)

    def workload(self, folder: Path, *, narrow: bool, small_assets: bool = False) -> Workload:
        """`narrow` also leaves few examples. `small_assets` are tiny vocabularies and graphs."""
        family, sections = "transformer", {}
        if self.experiment:
            file, name = self.experiment.split("/")
            config = yaml.safe_load((CHECKOUT / f"config/recipes/{file}.yaml").read_bytes())
            given = config["experiments"][name]
            family = given["family"].replace("huggingface", "huggingface-classes")
            sections = {key: given[key] for key in COMPUTING_SECTIONS if key in given}
        sections = merged(merged(sections, self.changes), {"train": {"partition_epoch": 1}})
        if family == "huggingface-classes":
            assets = pretrained_assets(distilbert, folder, narrow)
        elif family == "conformer":
            assets = conformer_assets(folder)
        else:
            assets = released_assets(family, folder)
            assets = assets if small_assets else full_size_assets(family, assets, folder)
        if not narrow:
            return made_up(family, sections, assets, self.lengths)
        # The Transformer's launches depend on the number of examples, through its chunks.
        lengths = self.lengths if family == "transformer" and small_assets else self.lengths[:2]
        return made_up(family, merged(sections, self.narrow), assets, lengths)


NARROW_TRANSFORMER = {"width": 16, "heads": 2, "feed_forward": 16}
NARROW_CONVOLUTIONS = [{"channels": 2, "stride": [2, 3]}, {"channels": 2, "stride": [2, 1]}]
RECIPES = {
    "transformer-base": Recipe(
        None,
        "2,000 tokens",
        [*range(21, 26)] * 16,
        narrow={"model": NARROW_TRANSFORMER},
        changes={"model": {"layers": 6, "width": 512, "heads": 8, "feed_forward": 2048}},
    ),
    "wmt-hmm": Recipe(
        "wmt-hmm/wmt-hmm",
        "10 x 400 tokens",
        [*range(20, 31)] * 16,
        narrow={"model": {**NARROW_TRANSFORMER, "hmm": {"width": 24}}},
    ),
    "librispeech": Recipe(
        "librispeech/librispeech-deepspeech2",
        "utterances of 12 s",
        [1230, 1200] * 10,  # One of the recipe's eight GPUs.
        # In a narrower layer, random weights would drive states to the ceiling, as they do not at
        # the real width.
        narrow={"model": {"width": 64, "convolutions": NARROW_CONVOLUTIONS}},
    ),
    "librispeech-conformer": Recipe(
        "librispeech/librispeech-100-conformer",
        "utterances of 12 s",
        [1230, 1200] * 8,
        narrow={"model": {**NARROW_TRANSFORMER, "channels": 2}},
    ),
    "ami": Recipe(
        "ami/ami-tdnn-lstm",
        "utterances of 3 s",
        [300, 290] * 16,
        narrow={"model": {"width": 24, "cells": 24, "projection": 16, "recurrent": 8}},
    ),
    "reddit-full": Recipe(
        "reddit-full/reddit-full",
        "rows of 40 characters",
        [60] * 40,
        narrow={
            "model": {"width": 8},
            "train": {"max_seqs": 2, "batch_tokens": 80},
            "decode": {"max_length": 12},
        },
    ),
    "sst-tree-lstm": Recipe(
        "sst/sst-tree-lstm", "trees of 23 levels", [24, 20] * 50, narrow={"model": {"width": 8}}
    ),
    "sst-distilbert": Recipe("sst/sst-distilbert", "sentences", [30, 24] * 16, narrow={}),
}


def chosen_recipes(names: str) -> dict[str, Recipe]:
    """Those that a comma-separated list names, or all if it is empty."""
    chosen = names.replace(",", " ").split()
    if unknown := set(chosen) - set(RECIPES):
        raise SystemExit(f"There is no recipe `{min(unknown)}`. Choose from: {', '.join(RECIPES)}.")
    return {name: RECIPES[name] for name in chosen or RECIPES}


def distilbert(folder: Path, narrow: bool) -> None:
    from transformers import DistilBertConfig, DistilBertForMaskedLM

    tiny.bert(folder)  # For its tokenizer.
    sizes = {"dim": 16, "hidden_dim": 16, "n_heads": 2, "vocab_size": 64} if narrow else {}
    DistilBertForMaskedLM(DistilBertConfig(**sizes)).save_pretrained(folder)


def full_size_assets(family: str, small: dict[str, Path], folder: Path) -> dict[str, Path]:
    """The small model's assets, with new ones for those that decide the size of a layer."""
    names = {
        "transformer": ["source-bpe", "target-bpe"],
        "deepspeech2": ["statistics"],
        "tdnn-lstm": ["statistics", "graphs"],
        "tree-lstm": ["vocabulary"],
    }
    assets = {name: folder / "full-size" / family / name for name in names.get(family, [])}
    for path in assets.values():
        path.mkdir(parents=True, exist_ok=True)
    if family == "transformer":
        write_subwords(WMT_SOURCE_WORDS, assets["source-bpe"])
        write_subwords(WMT_TARGET_WORDS, assets["target-bpe"])
    if "statistics" in assets:
        size = 161 if family == "deepspeech2" else 40
        statistics = {"mean": [0] * size, "deviation": [1] * size}
        write_json(assets["statistics"] / STATISTICS_FILE, statistics)
    if family == "tdnn-lstm":
        write_graphs(assets["graphs"])
    if family == "tree-lstm":
        words = {"format": 1, "lowercase": False, "words": list(map(str, range(18_000)))}
        write_json(assets["vocabulary"] / "vocabulary.json", words)
    return {name: small[name] for name in small.keys() - {"bpe", "vectors"}} | assets


def write_subwords(size: int, folder: Path) -> None:
    model = BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(["a"]),
        model_writer=model,
        model_type="char",
        vocab_size=size,
        user_defined_symbols=[f"w{number}" for number in range(size - 4)],
        eos_id=END,
        unk_id=UNKNOWN,
        bos_id=-1,
        minloglevel=2,
    )
    (folder / MODEL_FILE).write_bytes(model.getvalue())


def write_graphs(folder: Path) -> None:
    """With the biphones and histories of the `ami` recipe, from made-up words of 44 letters."""
    random = np.random.default_rng(1)
    letters = [chr(ord("α") + number) for number in range(44)]
    words = ["".join(random.choice(letters, random.integers(2, 7))) for _ in range(3000)]
    transcripts = [SimpleNamespace(text=" ".join(random.choice(words, 8))) for _ in range(1500)]
    job = GraphsJob(units={"biphones": 1800, "long_histories": 2000})
    build_training_graphs(job, {"parsed.train": transcripts}, folder)
    write_json(
        folder / "words.json", sorted({w for each in transcripts for w in each.text.split()})
    )
