"""The speech encoder of docs/own-family.md, and a whole model with built-in parts."""

import json
import tarfile
from types import ModuleType

import numpy as np
import pytest
import torch
from ruamel.yaml import YAML

import seqmill
from seqmill.data.dataset import Dataset
from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError
from seqmill.families import find_family
from seqmill.files.atomic import read_json
from seqmill.models.speech import EncoderWithHeads
from seqmill.settings import merged
from tests.deepspeech2.test_long_recordings import EVERY_S, TEXTS, write_recording
from tests.ideas.helpers import lines
from tests.project import Project, block
from tests.sounds import sentences, write_manifest

PROGRAM = block("own-family.md", "python")
WHOLE_MODEL = """
from typing import Annotated

import numpy as np
import torch

from seqmill import extend


class Decode(type(extend.SpeechSettings().decode)):
    beam: int = 1  # Tuning has its own.


class Settings(extend.SpeechSettings):
    noise: Annotated[float, extend.Affects("train")] = 0
    decode: Decode = Decode()


class Frames(extend.View):
    def encode(self, item):
        return {"seconds": np.array([item.duration_s], np.float32)}


class Linear(extend.Model):
    length_fields = ("features",)

    def __init__(self, settings, assets):
        super().__init__()
        self.features, self.noise = extend.Features(settings, assets), settings.noise
        self.units = extend.Labels(settings, assets).units
        self.output = torch.nn.Conv1d(self.features.size, len(self.units) + 1, 5, 2, 2)

    def augment(self, example, random):
        assert self.noise == 0.5 and example["seconds"] > 0
        return self.features.augment(example, random)

    def collate(self, examples):
        features, lengths = map(torch.from_numpy, self.features.collate(examples))
        return features, (lengths + 1) // 2, [torch.tensor(each["labels"]) for each in examples]

    def scores(self, features):
        return self.output(features.mT).mT.log_softmax(2)

    def forward(self, batch, state=None):
        features, lengths, labels = batch
        sizes = torch.tensor([len(each) for each in labels])
        total = torch.nn.functional.ctc_loss(
            self.scores(features).transpose(0, 1), torch.cat(labels), lengths, sizes,
            len(self.units), "sum",
        )
        return extend.Loss(total, sizes.sum())

    def frame_scores(self, examples):
        features, lengths, _ = self.collate(examples)
        return [row[:n].numpy() for row, n in zip(self.scores(features), lengths)]


class Family(extend.Family):
    settings, model = Settings, "whole:Linear"
    task, search = extend.Recognition, extend.CtcPrefix
    views = (extend.Features, extend.Labels, Frames)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The manual's program and experiments, at a tiny size."""
    project = Project.create(tmp_path_factory.mktemp("own") / "project", "deepspeech2")
    project.write("convolutional.py", PROGRAM)
    project.write("whole.py", WHOLE_MODEL)
    shared = {
        "features": project.base["features"],
        "train": {"epochs": 4, "max_seqs": 5, "learning_rate": 0.02, "order": "random"},
        "tuning": {"alphas": [0.5], "betas": [0, 40], "beam": 8},
        "decode": {"beam": 8},
    }
    masks = {"time_width": 1, "frequency_width": 1}
    smaller = {
        "recogniser": {"model": project.base["model"], **shared, "train": {"max_updates": 1}},
        "mine": {"model": {"width": 24, "layers": 1}, "bpe": {"size": 10}, **shared},
        "whole": {"family": "whole:Family", "corpus": "calls", "noise": 0.5, **shared},
    }
    smaller["mine"]["spec_augment"] = masks
    written = YAML(typ="safe").load(block("own-family.md", "yaml"))
    project.config["experiments"] = merged(written["experiments"], smaller)
    splits = project.config["corpora"]["tiny"]["splits"]
    splits["test"] = write_manifest(project.folder, "test", sentences(8, seed=3))
    project.config["corpora"] = {"calls": project.config["corpora"]["tiny"]}
    project.run()
    return project


def folder_of(project, name):
    return project.results / "experiments" / name


def test_the_program_is_short_and_imports_only_the_public_api():
    assert len(PROGRAM.splitlines()) <= 40
    assert [line for line in PROGRAM.splitlines() if "seqmill" in line] == [
        "from seqmill import extend"
    ]


@pytest.mark.parametrize("name", ["mine", "together", "whole"])
def test_it_learns_and_decodes_with_its_tuned_language_model(project, name):
    tuned = read_json(folder_of(project, name) / "model/tuning/tuned.json")
    wer = project.scores(name)["dev"]["wer"]["value"]
    assert wer == pytest.approx(min(tuned["wer"], tuned["greedy"]["wer"])) and wer < 30
    assert tuned["trials"][1]["wer"] > tuned["greedy"]["wer"]  # Such a bonus makes up words.


def test_it_is_tested_against_deepspeech2(project):
    _, *arguments = block("own-family.md", "sh").splitlines()[1].split()
    [comparison] = json.loads(project.command(*arguments, "whole", "--format=json"))["comparisons"]
    rows = {row["name"]: row for row in comparison["rows"]}
    assert rows.pop("recogniser")["verdict"] == "baseline" and comparison["metric"] == "wer"
    assert rows.keys() == {"mine", "together", "whole"}
    assert all(row["difference"] < 0 and row["p_value"] < 0.05 for row in rows.values())


def test_its_bundle_predicts_short_and_long_recordings(project, tmp_path):
    project.command("bundle", "mine", tmp_path / "mine.tar.gz")
    with tarfile.open(tmp_path / "mine.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    bundle, model = Project(tmp_path / "mine", None), "experiments/mine/model"
    files = sorted(project.folder.glob("data/audio/dev-*"))
    with bundle.entered():
        assert seqmill.load(model).predict(files) == lines(folder_of(project, "mine") / "dev.hyp")
    recording = write_recording(tmp_path / "talk.wav")
    segments = bundle.command("predict", model, recording, "--format=segments").splitlines()
    heard = {int(float(row[1]) // EVERY_S): row[3] for row in (s.split("\t") for s in segments)}
    assert sum(text in heard.get(n, "") for n, text in enumerate(TEXTS)) > len(TEXTS) / 2


def test_a_training_starts_from_it_and_an_edit_retrains_and_retunes(project, tmp_path):
    project = project.copy_to(tmp_path / "project")
    still = {"epochs": 1, "max_updates": 1, "learning_rate": 1e-9, "init_from": "mine"}
    project.config["experiments"]["further"] = {"train": still, "spec_augment": {"time_masks": 0}}
    project.run("further")
    assert project.scores("further")["dev"]["wer"] == project.scores("mine")["dev"]["wer"]

    before = read_json(folder_of(project, "mine") / "model/tuning/tuned.json")
    project.edit("convolutional.py", "self.norm(states.mT)", "0 * self.norm(states.mT)")
    with pytest.raises(UserError, match=r"convolutional\.py was edited"):
        project.command("predict", folder_of(project, "mine") / "model", "data/audio/dev-0.wav")
    assert project.run("mine").count("train") == 1
    after = read_json(folder_of(project, "mine") / "model/tuning/tuned.json")
    assert after["wer"] > before["wer"]


@pytest.fixture
def model_with(project):
    """The manual's model, untrained, after these replacements in the program's text."""

    def build(*replacements):
        text, module = PROGRAM, ModuleType("edited")
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        exec(text, vars(module))
        assets = {name: folder_of(project, "mine/model") / name for name in ("units", "statistics")}
        settings = module.Settings(model={"width": 4, "layers": 2})
        return EncoderWithHeads(settings, assets, module.Encoder)

    return build


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("self.width = width", "width", r"`Encoder` must set `self\.width`"),
        ("self.width = width = settings.width", "self.width, width = 9, 4", "`width` is 9"),
        ("(lengths + 1) // 2", "lengths", "must shorten each length"),
        ("5, stride=2, padding=2", "2, stride=2", r"states \[1, 48, 4\] with the lengths \[49\]"),
        ("(lengths + 1) // 2", "lengths / 2", "lengths as integers"),
        ("(states.mT), lengths", "(states.mT)", "must return two tensors"),
        ("self.norm(states.mT)", "states", r"must be \[batch, frames, width\]"),
        ("nn.ModuleList(", "list(", "`encoder.layers` keeps weights in a plain list"),
        ("self.subsample =", "self.bias = torch.randn(4); self.subsample =", "`bias` is drawn"),
    ],
)
def test_a_mistake_is_explained_before_training(project, model_with, old, new, message):
    data = Dataset(project.jobs("encode")[0].out)
    with pytest.raises(UserError, match=message):
        model_with((old, new)).unusable(data)


@pytest.mark.parametrize("mask, calls", [(" * is_real", 1), ("", 3)])
@torch.no_grad()
def test_no_output_depends_on_its_batch_even_if_padding_leaks(model_with, mask, calls):
    model, random = model_with((" * is_real", mask)).eval(), np.random.default_rng(0)
    examples = [{"features": random.standard_normal((n, 12), np.float32)} for n in (9, 40, 22)]
    alone, seen = [model.frame_scores([example])[0] for example in examples], []
    model._ignores_padding  # noqa: B018 (its probes are not counted)
    model.encoder.register_forward_hook(lambda *arguments: seen.append(1))
    for together, expected in zip(model.frame_scores(examples), alone, strict=True):
        np.testing.assert_allclose(together, expected, atol=1e-5)
    assert len(seen) == calls


def test_a_weight_for_choosing_epochs_is_refused_by_planning(project):
    train = {"select_by": "cer", "select_decode": {"alpha": 1}}
    config = merged(project.config, {"experiments": {"mine": {"train": train}}})
    with project.entered(), pytest.raises(UserError, match="chosen without the language model"):
        Plan(config, project.results)


def test_a_family_without_an_encoder_is_refused():
    with pytest.raises(UserError, match="must set speech_encoder"):
        find_family("seqmill.extend:SpeechFamily")
