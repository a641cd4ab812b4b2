"""Replaced layers, own loss terms and augmentation in pretrained models."""

import json

import pytest
import torch
from safetensors.torch import load_file

import seqmill
from seqmill.errors import UserError
from tests.project import command

pytestmark = pytest.mark.pretrained

AS_IT_IS = {"epochs": 0}
BRIEFLY = {"epochs": 1, "max_seqs": 4, "learning_rate": 0.03}
SHORT = {"decode": {"max_length": 4}}
ENGLISH = {"language": "en"}
PLAIN = {"apply_spec_augment": False, "layerdrop": 0.0}
CASES = {
    "t5": ("pairs", ("t5",), "decoder.*.DenseReluDense", SHORT),
    "whisper": ("speech", ("whisper", "2"), "*.decoder.*.fc2", SHORT | ENGLISH),
    "gpt2": ("chats", ("gpt2",), "*.mlp", SHORT),
    "bert": ("trees", ("bert", ("0", "1", "2")), "*.intermediate", {}),
    "wav2vec2": ("speech", ("wav2vec2", "DCBA"), "*.feed_forward", {}),
}


def replacing(layer, by="Adapter", **params):
    part = {"layer": layer, "by": f"tests.huggingface.parts:{by}", "params": params}
    return {"replace": {"mine": part}}


def probing(layer):
    return {"losses": {"probe": {"by": "tests.huggingface.parts:Probe", "layer": layer}}}


@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=["fully", "lora"])
@pytest.mark.parametrize("kind", CASES)
def test_own_layers_and_terms_are_trained_and_stored(lab, kind, lora):
    corpus, model, layer, sections = CASES[kind]
    parts = replacing(layer, size=0) | probing(layer) | {"lora": lora}
    parts |= {"config": PLAIN} if kind == "wav2vec2" else {}
    train = BRIEFLY | {"gradient_checkpointing": bool(lora)}
    run = lab.run(corpus, lab.model(*model), model=parts, train=train, **sections)
    [epoch] = json.loads((run.training / "training.json").read_bytes())["epochs"]
    loaded = seqmill.load(run.model).model
    adapters = [each for each in loaded.modules() if type(each).__name__ == "Adapter"]
    assert adapters and all(each.weight.any() for each in adapters)
    assert epoch["dev"]["probe_loss"] > 0 and loaded.is_fine_tuned and run.lines("hyp")


@pytest.mark.parametrize(
    "train", [AS_IT_IS, BRIEFLY | {"freeze": "*.fc2"}], ids=["as-is", "frozen"]
)
def test_a_new_weight_under_a_pretrained_name_is_stored(lab, train):
    parts = replacing("*.fc2", "fresh")
    run = lab.run("pairs", lab.model("marian"), ("package",), model=parts, train=train)
    first = seqmill.load(run.model).model
    torch.rand(1)
    torch.testing.assert_close(seqmill.load(run.model).model.state_dict(), first.state_dict())
    assert first.is_fine_tuned == bool(train["epochs"])


def test_a_model_in_which_only_own_layers_were_trained_is_fine_tuned(lab):
    train = BRIEFLY | {"freeze": ["shared", "encoder", "*.old", "*Attention", "*layer_norm"]}
    parts = replacing("decoder.*.DenseReluDense")
    run = lab.run("pairs", lab.model("t5"), ("package",), model=parts, train=train)
    assert all("DenseReluDense" in name for name in load_file(run.model / "model.safetensors"))
    assert seqmill.load(run.model).model.is_fine_tuned


@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=["fully", "lora"])
def test_a_layer_is_added_to_a_fine_tuned_model(lab, lora):
    first = lab.run("pairs", lab.model("t5"), model={"lora": lora}, train=BRIEFLY, **SHORT)
    parts = replacing("*.DenseReluDense", size=0) | {"lora": lora}
    train = AS_IT_IS | {"init_from": str(first.model)}
    second = lab.run("pairs", None, model=parts, train=train, **SHORT)
    before, after = (seqmill.load(run.model).model for run in (first, second))
    assert after.is_fine_tuned
    with torch.no_grad():
        torch.testing.assert_close(after.whole_and_stepwise(), before.whole_and_stepwise())


@pytest.mark.parametrize("kind", ["t5", "whisper", "gpt2"])
def test_a_decoder_layer_that_search_cannot_repeat_is_refused(lab, kind):
    corpus, model, layer, sections = CASES[kind]
    parts = replacing(layer, "Smeared")
    with pytest.raises(UserError, match="other probabilities one step at a time"):
        lab.run(corpus, lab.model(*model), model=parts, train=AS_IT_IS, **sections)


def test_an_encoder_layer_gets_no_padding_in_search(lab):
    parts = replacing("encoder.*.DenseReluDense")
    run = lab.run("pairs", lab.model("t5"), ("package",), model=parts, train=AS_IT_IS)
    trained, widths = seqmill.load(run.model), []
    layer = trained.model.get_submodule("encoder.block.0.layer.1.DenseReluDense")
    layer.register_forward_hook(lambda _, __, states: widths.append(states.shape[1]))
    trained.predict(["one", "one two three"], max_length=2)
    assert sorted(widths) == [2, 4]


def test_layers_that_would_have_no_effect_or_no_single_output_are_refused(lab):
    with pytest.raises(UserError, match="matches no layer that the model calls"):
        lab.run("speech", lab.model("wavlm"), model=replacing("*.q_proj", "fresh"), train=AS_IT_IS)
    with pytest.raises(UserError, match="cannot take padding"):
        lab.run("trees", lab.model("classifier", "fnet"), model=probing("*.intermediate"))


def test_an_export_leaves_out_loss_terms_and_refuses_own_layers(lab, tmp_path):
    layer, t5 = "*.DenseReluDense", lab.model("t5")
    run = lab.run("pairs", t5, ("package",), model=probing(layer), train=BRIEFLY)
    command("export", run.model, tmp_path)
    assert not any("probe" in name for name in load_file(tmp_path / "model.safetensors"))
    run = lab.run("pairs", t5, ("package",), model=replacing(layer), train=AS_IT_IS)
    with pytest.raises(UserError, match="cannot run the layers"):
        command("export", run.model, tmp_path / "other")


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2"])
def test_augmentation_changes_the_training_and_not_the_encoded_data(lab, kind):
    corpus, model, _, sections = CASES[kind]
    speed = {"type": "speed", "prob": 1, "params": {"min_speed_rate": 0.9, "max_speed_rate": 0.95}}
    runs = [
        lab.run(corpus, lab.model(*model), train=BRIEFLY, augment=augment, **sections)
        for augment in ([], [speed])
    ]
    assert len({(run.model / "model.safetensors").read_bytes() for run in runs}) == 2
    assert len({run.pipeline.job("encoded.train").address for run in runs}) == 1
