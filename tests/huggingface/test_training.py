"""What is stored, LoRA, gradient checkpointing, dropout sites, and what is never run."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from torch.overrides import TorchFunctionMode

import seqmill
from seqmill.errors import UserError
from seqmill.models.layers.dropout import ScheduledDropout
from seqmill.models.pretrained.dropout import find_sites
from seqmill.own_code import import_extra
from tests.project import command, run_in_process

pytestmark = pytest.mark.pretrained

BRIEFLY = {"epochs": 1, "max_seqs": 4, "learning_rate": 0.03}
TOKENS = torch.tensor([[5, 6, 7, 8]])


def stored(path):
    return {name.removeprefix("model:") for name in load_file(path) if "optimizer:" not in name}


@pytest.mark.parametrize(
    ("corpus", "kind", "auto_class", "besides_adapters"),
    [
        ("pairs", "t5", "AutoModelForSeq2SeqLM", set()),
        ("chats", "gpt2", "AutoModelForCausalLM", set()),
        (
            "trees",
            "bert",
            "AutoModelForSequenceClassification",
            {"classifier", "bert.pooler.dense"},
        ),
    ],
)
def test_lora_stores_what_it_trains_and_is_merged_in_an_export(
    lab, tmp_path, corpus, kind, auto_class, besides_adapters
):
    run = lab.run(corpus, lab.model(kind), ("package",), model={"lora": {"rank": 2}}, train=BRIEFLY)
    names = stored(run.training / "checkpoint.safetensors")
    assert names == stored(run.model / "model.safetensors")
    assert {name.rpartition(".")[0] for name in names if "lora_" not in name} == besides_adapters

    command("export", run.model, tmp_path)
    inputs = {"input_ids": TOKENS} | ({"decoder_input_ids": TOKENS} if kind == "t5" else {})
    ours = seqmill.load(run.model).model.network
    exported = getattr(transformers, auto_class).from_pretrained(tmp_path)
    torch.testing.assert_close(exported(**inputs).logits, ours(**inputs).logits, atol=1e-4, rtol=0)
    assert any(value.any() for name, value in ours.named_parameters() if "lora_B" in name)


def test_adapters_train_in_layers_whose_weights_are_read_directly(lab):
    model = {"lora": {"modules": ["q_proj", "k_proj", "v_proj", "out_proj"]}}
    model["config"] = {"apply_spec_augment": False}
    run = lab.run("speech", lab.model("wavlm"), ("package",), model=model, train=BRIEFLY)
    weights = load_file(run.model / "model.safetensors")
    assert [bool(each.any()) for name, each in weights.items() if "lora_B" in name] == [True] * 4


def test_adapters_are_not_averaged(lab):
    lora = {"model": {"lora": {}}, "steps": ("package",)}
    with pytest.raises(UserError, match="the product of their means is not the mean"):
        lab.run("pairs", lab.model("t5"), train={"keep": "average_last"}, **lora)
    folder = str(lab.run("pairs", lab.model("t5"), train={"epochs": 0}, **lora).model)
    with pytest.raises(UserError, match="the product of their means is not the mean"):
        lab.run("pairs", None, ("package",), models=[folder, folder], combine="weights")


def test_shards_may_have_any_names(lab, tmp_path):
    folder = Path(shutil.copytree(lab.model("t5"), tmp_path / "model"))
    whole, shard = folder / "model.safetensors", "model.safetensors-00001-of-00001.safetensors"
    weights = load_file(whole.rename(folder / shard))
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, shard)}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index), encoding="utf-8")
    run = lab.run("pairs", str(folder), ("package",), train={"epochs": 0})
    found = seqmill.load(run.model).model.state_dict()
    torch.testing.assert_close({name: found[name] for name in weights}, weights)


def test_a_layer_that_was_fine_tuned_and_is_then_frozen_is_kept(lab):
    first = lab.run(
        "pairs", lab.model("t5"), ("package",), train=BRIEFLY | {"freeze": "decoder.block"}
    )
    assert not any(
        name.startswith("decoder.block") for name in stored(first.model / "model.safetensors")
    )
    train = BRIEFLY | {"init_from": str(first.model), "freeze": "encoder"}
    second = lab.run("pairs", None, ("package",), train=train)
    again = lab.run(
        "pairs", None, ("package",), train={"init_from": str(second.model), "epochs": 0}
    )
    models = [seqmill.load(run.model).model for run in (first, second, again)]
    torch.testing.assert_close(models[1].encoder.state_dict(), models[0].encoder.state_dict())
    torch.testing.assert_close(models[2].state_dict(), models[1].state_dict())


def test_the_mean_of_models_that_froze_different_layers_loses_no_weight(lab):
    trainings = (BRIEFLY | {"freeze": "decoder.block"}, {"epochs": 0})
    folders = [lab.run("pairs", lab.model("t5"), ("package",), train=t).model for t in trainings]
    mean = lab.run("pairs", None, ("package",), models=list(map(str, folders)), combine="weights")
    one, other, found = (seqmill.load(each).model.state_dict() for each in (*folders, mean.model))
    torch.testing.assert_close(found, {name: (one[name] + other[name]) / 2 for name in one})


def test_adapters_cannot_be_added_by_init_from_and_the_message_says_how(lab):
    first = lab.run("pairs", lab.model("t5"), ("package",), train={"epochs": 0})
    train = BRIEFLY | {"init_from": str(first.model)}
    with pytest.raises(UserError, match="To add or remove adapters, `seqmill export`"):
        lab.run("pairs", None, ("train",), train=train, model={"lora": {}})


def test_init_from_a_model_as_it_is_points_to_extends(lab):
    as_it_is = {"family": "huggingface", "corpus": "speech", "pretrained": {"hf": "owner/name"}}
    experiments = {
        "plain": as_it_is | {"train": {"epochs": 0}},
        "tuned": {"train": {"init_from": "plain", "epochs": 1}},
    }
    with pytest.raises(UserError, match="Write `extends: plain` instead"):
        run_in_process(lab.folder, {"corpora": lab.corpora, "experiments": experiments}, ())


def test_a_corpus_of_test_sets_alone_scores_a_model_as_it_is_or_a_model_folder(lab):
    tests_only = {
        "format": "parallel-text",
        "splits": {"dev": lab.corpora["pairs"]["splits"]["dev"]},
    }
    short = {"decode": {"max_length": 4}, "steps": ("score",)}
    as_it_is = lab.run(tests_only, lab.model("marian"), train={"epochs": 0}, **short)
    assert stored(as_it_is.model / "model.safetensors") == {"final_logits_bias"}
    again = lab.run(tests_only, None, models=[str(as_it_is.model)], **short)
    assert again.lines("hyp") == as_it_is.lines("hyp") and again.scores() == as_it_is.scores()
    with pytest.raises(UserError, match="needs a split `train`"):
        lab.run(tests_only, lab.model("marian"))


def test_epochs_can_be_chosen_by_decoding_dev(lab):
    train = BRIEFLY | {"select_by": "chrf", "select_decode": {"max_length": 4}}
    run = lab.run("pairs", lab.model("t5"), ("score",), train=train, decode={"max_length": 4})
    [epoch] = json.loads((run.training / "training.json").read_bytes())["epochs"]
    assert epoch["dev"]["chrf"] == pytest.approx(run.scores()["chrf"]["value"])


def test_gradient_checkpointing_computes_layers_twice_for_the_same_weights(lab, monkeypatch):
    block, calls, weights = transformers.models.t5.modeling_t5.T5LayerFF, [], []
    forward = block.forward
    monkeypatch.setattr(
        block,
        "forward",
        lambda self, *a, **k: calls.append(self.training) or forward(self, *a, **k),
    )
    for is_on, expected in ((False, 6), (True, 12)):  # Three updates of two blocks.
        train = BRIEFLY | {"gradient_checkpointing": is_on, "freeze": "shared"}
        run = lab.run("pairs", lab.model("t5"), ("train",), train=train)
        assert sum(calls) == expected
        weights.append((run.training / "model.safetensors").read_bytes())
        shutil.rmtree(run.training.parent)
        calls.clear()
    assert weights[0] == weights[1]


class DropoutWatch(TorchFunctionMode):
    """Notes the proportion of every dropout that torch is asked for."""

    def __init__(self):
        super().__init__()
        self.proportions = set()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function is nn.functional.dropout:
            self.proportions.add(keywords["p"])
        elif function is nn.functional.scaled_dot_product_attention:
            self.proportions.add(keywords["dropout_p"])
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize(
    ("corpus", "model", "inputs"),
    [
        ("pairs", ("t5",), {"input_ids": TOKENS, "decoder_input_ids": TOKENS}),
        ("pairs", ("marian",), {"input_ids": TOKENS, "decoder_input_ids": TOKENS}),
        ("chats", ("gpt2",), {"input_ids": TOKENS}),
        ("trees", ("bert", ("bad", "good")), {"input_ids": TOKENS}),
        ("speech", ("wav2vec2", "DCBA"), {"input_values": torch.ones(1, 8000)}),
        ("speech", ("whisper",), {"input_features": torch.ones(1, 80, 3000), "labels": TOKENS}),
    ],
)
def test_a_schedule_reaches_every_dropout_that_is_computed(lab, corpus, model, inputs):
    run = lab.run(corpus, lab.model(*model), ("package",), train={"epochs": 0}, model={"lora": {}})
    model = seqmill.load(run.model).model.train()
    ScheduledDropout(model, "0,0.5").advance_to(0.75)
    torch.manual_seed(0)
    with DropoutWatch() as watch:
        model.network(**inputs)
    assert watch.proportions == {0.375}


def test_what_no_schedule_reaches_is_listed(lab, caplog):
    train = BRIEFLY | {"dropout_schedule": "*.activation_dropout=0,0.2"}
    with caplog.at_level("INFO", "seqmill"):
        lab.run("pairs", lab.model("marian"), ("train",), train=train)
    assert "can reach: model.encoder.layerdrop, model.decoder.layerdrop" in caplog.text

    class Layer(nn.Module):
        def forward(self, values):
            return nn.functional.dropout(values, self.config.hidden_dropout)

    layer = Layer()
    layer.config, layer.left_out_dropout = transformers.Wav2Vec2Config(), nn.Identity()
    sites, unreached = find_sites(layer)
    assert (list(sites), unreached) == (["config.hidden_dropout"], ["left_out_dropout"])


@pytest.mark.parametrize("model_type", ["t5", "their-own"])
def test_a_models_own_code_is_never_run(lab, tmp_path, model_type):
    folder = Path(shutil.copytree(lab.model("t5"), tmp_path / "model"))
    (folder / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')", encoding="utf-8")
    config = json.loads((folder / "config.json").read_bytes())
    config["auto_map"] = {"AutoConfig": "theirs.Config", "AutoModelForSeq2SeqLM": "theirs.Model"}
    (folder / "config.json").write_text(json.dumps(config | {"model_type": model_type}), "utf-8")
    if model_type == "t5":
        run = lab.run("pairs", str(folder), ("package",), train={"epochs": 0})
        assert not list(run.model.rglob("*.py"))
    else:
        with pytest.raises(UserError, match="code of its own, which seqmill never runs"):
            lab.run("pairs", str(folder), train={"epochs": 0})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "is no transformers model"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "open the weights"),
    ],
)
def test_a_damaged_folder_gets_one_line(lab, tmp_path, damage, message):
    damage(folder := Path(shutil.copytree(lab.model("gpt2"), tmp_path / "model")))
    with pytest.raises(UserError, match=message) as raised:
        lab.run("chats", str(folder), train={"epochs": 0})
    assert "\n" not in str(raised.value)


def test_without_the_extra_the_message_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(UserError, match=r'library peft. Run `pip install "seqmill\[pretrained\]"'):
        import_extra("peft", "pretrained", "`model.lora`")
