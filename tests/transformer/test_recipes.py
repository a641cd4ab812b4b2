import gzip
import random
import string

import pytest
import torch

from seqmill.data.dataset import Dataset
from seqmill.engine.plan.config.source import read_config
from seqmill.engine.plan.plan import Plan
from seqmill.models.hardware.memory import count_parameters
from seqmill.models.transformer import Transformer
from seqmill.training.metrics import read_metrics
from seqmill.training.process_group import ProcessGroup
from seqmill.training.trainer import Trainer
from tests.project import CHECKOUT, run_in_process

RECIPES = CHECKOUT / "config/recipes"


def test_the_hmm_recipe_differs_from_the_softmax_one_in_its_output_alone(tmp_path):
    pipelines = Plan.read([RECIPES / "multi30k.yaml"], tmp_path).pipelines
    tiny, hmm = (pipelines[f"multi30k-{name}"].weights for name in ("tiny", "hmm"))
    assert hmm.inputs == tiny.inputs
    assert hmm.settings["sections"]["model"].pop("output") == "hmm"
    assert hmm.settings == tiny.settings


def write_random_words(folder):
    """Enough different words for vocabularies of the original's sizes."""
    draw = random.Random(0)
    folder.mkdir(parents=True)
    for name in ("train.en.gz", "train.de.gz", "dev.en", "dev.de", "test.en", "test.de"):
        count = 2500 if name.startswith("train") else 2
        words = ["".join(draw.choices(string.ascii_lowercase, k=7)) for _ in range(8 * count)]
        text = "".join(" ".join(words[start::count]) + "\n" for start in range(count)).encode()
        (folder / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


def test_the_full_size_recipe_plans_and_takes_a_step(project):
    write_random_words(project.folder / "data/wmt")
    output = project.snakemake("-n", "all", "--configfile", RECIPES / "wmt-hmm.yaml")
    assert "train wmt-hmm" in output
    assert "train base" not in output, "the recipe replaces the default config"

    config = read_config(RECIPES / "wmt-hmm.yaml")
    out_of, plan = run_in_process(project.folder, config, steps=("parse", "bpe", "encode"))
    pipeline = plan.pipelines["wmt-hmm"]
    settings = pipeline.variant.settings
    assets = {name: out_of(pipeline.job(name)) for name in ("source-bpe", "target-bpe")}
    splits = [Dataset(out_of(pipeline.job(f"encoded.{split}"))) for split in ("train", "dev")]
    trainer = Trainer(
        lambda: Transformer(settings, assets),
        settings.train,
        *splits,
        project.folder,
        torch.device("cpu"),
        ProcessGroup(),
    )
    assert count_parameters(trainer.model) == 122_126_176

    before = trainer.model.encoder.layers[0].feed_forward.expand.weight.clone()
    trainer.update(next(trainer.train_feed.updates(0, 0, threads=0))[:1], 3e-4)
    logged = {point.key: point.value for point in read_metrics(project.folder / "metrics.jsonl")}
    assert 10 < logged["train/loss"] < 13  # Near ln 34,908 = 10.46.
    moved = trainer.model.encoder.layers[0].feed_forward.expand.weight - before
    assert moved.abs().max().item() == pytest.approx(3e-4, rel=0.01)  # Adam's first step.
