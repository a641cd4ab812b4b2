"""A training may not change what the weights that it starts from compute."""

import shutil

import pytest

from seqmill import extend
from seqmill.engine.plan.plan import CheckedConfig, Plan
from seqmill.errors import UserError
from seqmill.families.transformer import TransformerFamily, TransformerSettings
from seqmill.models.settings.transformer import ModelSettings
from seqmill.settings import merged

SPEECH = {
    "format": "audio-manifest",
    "splits": {"train": {"manifest": "a"}, "dev": {"manifest": "b"}},
}
PAIRS = {
    "format": "parallel-text",
    "splits": {"train": {"source": "a", "target": "b"}, "dev": {"source": "b", "target": "a"}},
}
MINE = f"{__name__}:Mine"
LORA = {"family": "huggingface", "pretrained": {"hf": "owner/name"}, "model": {"lora": {}}}
WHISPER = LORA | {"corpus": "speech"}
DEEPSPEECH, TDNN = ({"family": name, "corpus": "speech"} for name in ("deepspeech2", "tdnn-lstm"))


class MyModel(ModelSettings):
    slope: float = 0.1
    noise: float = 0.0
    word_dropout: float = 0.0


class Reading(extend.Settings):
    backwards: bool = False


class MySettings(TransformerSettings):
    model: MyModel = MyModel()
    reading: Reading = Reading()


class Mine(TransformerFamily):
    settings = MySettings
    sections = TransformerFamily.sections | {"encode": ("reading",)}
    may_change = ("model.noise",)


def check(parent, key, value, how="init_from", **train):

    for name in reversed(key.split(".")):
        value = {name: value}
    child = merged({"train": {how: "base", "epochs": 20, **train}}, value)
    base = {"family": "transformer", "corpus": "pairs", **parent}
    corpora = {"pairs": PAIRS, "speech": SPEECH}
    return CheckedConfig({"corpora": corpora, "experiments": {"base": base, "child": child}})


@pytest.mark.parametrize(
    ("parent", "key", "value"),
    [
        ({}, "model.heads", 2),
        ({}, "model.rotary", True),
        ({"model": {"rotary": True}}, "model.rotary_base", 500),
        ({"model": {"output": "hmm"}}, "model.hmm.previous_word", 2),
        ({"model": {"output": "hmm"}}, "model.hmm.top_k", 3),
        (DEEPSPEECH, "features.hop_ms", 5),
        (DEEPSPEECH, "model.convolutions", [{"stride": [2, 1]}, {"stride": [2, 1]}]),
        (TDNN, "model.label_delay", 0),
        (TDNN, "model.subsampling", 1),
        (TDNN, "model.dropout_scaling", "inverted"),
        (LORA, "model.lora.alpha", 64),
        (LORA, "model.config.scale_embedding", False),
        (WHISPER, "model.real_length", True),
        ({"family": MINE}, "model.slope", 0.2),
        ({"family": MINE}, "reading.backwards", True),
    ],
)
def test_a_change_to_the_network_is_refused_unless_it_is_meant(parent, key, value):
    for how in ("init_from", "continue_from"):
        with pytest.raises(
            UserError, match=f"experiments.child: `{key}` is .* `base` were trained"
        ):
            check(parent, key, value, how)
        check(parent, key, value, how, may_change=[key])


@pytest.mark.parametrize(
    ("parent", "key", "value"),
    [
        ({}, "model.attention_dropout", 0.3),
        ({}, "model.label_smoothing", 0),
        ({}, "bpe.dropout", 0.1),
        ({}, "model.replace.mine", {"layer": "*.norm", "by": "tests.ideas.parts:Scaled"}),
        ({}, "decode.beam", 1),
        (DEEPSPEECH, "spec_augment.time_masks", 2),
        (
            DEEPSPEECH,
            "augment",
            [{"type": "speed", "params": {"min_speed_rate": 0.9, "max_speed_rate": 1.1}}],
        ),
        (DEEPSPEECH, "language_model.order", 4),
        (TDNN, "objective.leak", 0.2),
        (TDNN, "model.dropout_per", "element"),
        (WHISPER, "language", "de"),
        (LORA, "model.lora.dropout", 0.1),
        (LORA, "model.config.hidden_dropout_prob", 0.2),
        ({"family": MINE}, "model.noise", 0.2),
        ({"family": MINE}, "model.word_dropout", 0.2),
    ],
)
def test_an_evident_aim_needs_no_permission(parent, key, value):
    base, child = check(parent, key, value).variants
    assert child.origin is base and child.parameters.items() - base.parameters.items()


def test_a_permission_must_name_a_setting():
    with pytest.raises(UserError, match=r"Did you mean `model\.heads`"):
        check({}, "model.heads", 2, may_change=["model.haeds"])


def test_a_model_folder_is_a_parent_like_any_other(finished):
    shutil.copytree(finished.results / "experiments/base/model", finished.folder / "paper")
    child = {"corpus": "tiny", "train": {"init_from": "paper"}, "model": {"heads": 8}}
    finished.config["experiments"] = {"child": child}
    with finished.entered():
        with pytest.raises(UserError, match=r"`model\.heads` is 8, .* `paper` were trained with 2"):
            Plan(finished.config, finished.results)
        child["train"]["may_change"] = ["model.heads"]
        training = Plan(finished.config, finished.results).pipelines["child"].weights
    assert "train" not in training.settings["sections"]  # The permission is in no hash.
