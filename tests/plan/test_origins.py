"""`train.init_from` and `train.continue_from`."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from seqmill.engine.plan.plan import Plan
from seqmill.engine.trained.folder import ModelFolder
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from seqmill.training.metrics import read_metrics
from tests.project import run_in_process
from tests.tiny import number_pairs, tiny_config, write_pairs
from tests.training.toy import result, toy_trainer, trained

TRAINING = ("train", "package")


def with_new_corpus(folder, config):
    splits = config["corpora"]["tiny"]["splits"]
    shouted = [(source, target + " JA") for source, target in number_pairs(40, seed=7)]
    train = write_pairs(folder, "new", shouted)
    config["corpora"]["new"] = {"format": "parallel-text", "splits": {**splits, "train": train}}


def test_fine_tuning_inherits_weights_settings_and_vocabulary(tmp_path):
    config = tiny_config(tmp_path)
    config["experiments"]["base"]["bpe"] = {"size": 50, "joint": False}
    with_new_corpus(tmp_path, config)
    gentle = {"epochs": 1, "batch_tokens": 150, "learning_rate": 1e-5}
    config["experiments"]["tuned"] = {"corpus": "new", "train": {"init_from": "base", **gentle}}
    out, plan = run_in_process(tmp_path, config, TRAINING)
    base, tuned = (out(plan.pipelines[name].model) for name in ("base", "tuned"))

    # From a copy of the folder alone, in another store.
    elsewhere = tmp_path / "elsewhere"
    shutil.copytree(base, elsewhere / "given")
    shutil.copytree(tmp_path / "data", elsewhere / "data")
    config["experiments"] = {"tuned": {"corpus": "new", "train": {"init_from": "given", **gentle}}}
    out, plan = run_in_process(elsewhere, config, TRAINING)
    from_folder = out(plan.pipelines["tuned"].model)
    config["experiments"]["tuned"]["bpe"] = {"size": 60}
    with pytest.raises(UserError, match="inherits source-bpe, target-bpe from `given`"):
        run_in_process(elsewhere, config, TRAINING)

    for path in (path for path in base.rglob("*") if path.is_file()):
        name = path.relative_to(base)
        assert (tuned / name).read_bytes() == (from_folder / name).read_bytes()
        assert ((tuned / name).read_bytes() == path.read_bytes()) != (path.suffix == ".safetensors")
    weights = [load_file(folder / "model.safetensors") for folder in (base, tuned)]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


def test_a_continued_training_equals_one_that_was_longer_from_the_start(tmp_path):
    config = tiny_config(tmp_path)
    config["experiments"]["base"]["train"] |= {"epochs": 2, "decay": "none", "warmup": 5}
    config["experiments"] |= {
        "long": {"extends": "base", "train": {"epochs": 3}},
        "continued": {"train": {"continue_from": "base", "epochs": 3}},
    }
    out, plan = run_in_process(tmp_path, config, TRAINING)
    long, continued = (out(plan.pipelines[name].weights) for name in ("long", "continued"))
    assert (long / "model.safetensors").read_bytes() == (
        continued / "model.safetensors"
    ).read_bytes()
    curves = [
        [p[:3] for p in read_metrics(f / "metrics.jsonl") if "loss" in p.key]
        for f in (long, continued)
    ]
    assert curves[0] == curves[1]


def test_the_parents_epochs_are_no_candidates_once_the_network_changes(tmp_path):
    config, more = tiny_config(tmp_path), {"continue_from": "base", "epochs": 2}
    config["experiments"]["base"]["train"] |= {"epochs": 1, "keep": "average_best"}
    config["experiments"] |= {
        "same": {"train": more, "model": {"dropout": 0.25}},
        "other": {"train": more | {"may_change": "model.rotary"}, "model": {"rotary": True}},
    }
    out, plan = run_in_process(tmp_path, config, TRAINING)
    for name, kept in (("same", [1, 2]), ("other", [2])):
        assert read_json(out(plan.pipelines[name].weights) / "training.json")["kept_epochs"] == kept


def test_a_continued_training_averages_only_epochs_that_it_has(tmp_path):
    trained(tmp_path / "first", epochs=3, keep="average_last")
    for _ in range(2):  # The second time, it finds its own checkpoint.
        trainer = toy_trainer(tmp_path / "more", epochs=4, keep="average_last")
        trainer.continue_from(tmp_path / "first" / "out")
        trainer.run(tmp_path / "more" / "out")
        assert read_json(tmp_path / "more/out/training.json")["kept_epochs"] == [3, 4]
    assert result(tmp_path / "more") != result(tmp_path / "first")


def test_a_continuation_that_would_train_nothing_is_an_error(tmp_path):
    trained(tmp_path / "first", max_updates=5)
    with pytest.raises(UserError, match="5 updates in 1 epoch"):
        toy_trainer(tmp_path / "more", epochs=9, max_updates=5).continue_from(
            tmp_path / "first/out"
        )


def test_the_origins_name_is_in_no_hash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, hashes = tiny_config(tmp_path), set()
    base = config["experiments"]["base"]
    for name in ("base", "renamed"):
        config["experiments"] = {"tuned": {"train": {"init_from": name}}, name: base}
        pipelines = Plan(config, tmp_path).pipelines
        hashes |= {pipelines["tuned"].weights.hash, pipelines[name].weights.hash}
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        (
            {"train": {"init_from": "bsae"}},
            "neither an experiment nor a folder. Did you mean `base`",
        ),
        ({"train": {"init_from": "~no-such-user/model"}}, "neither an experiment nor a folder"),
        ({"train": {"init_from": "next"}}, "next -> next goes in a circle"),
        ({"train": {"init_from": "swept"}}, "name one variant.*swept/train.seed="),
        ({"train": {"init_from": "data"}}, "data is not a model folder"),
        ({"train": {"init_from": "base"}, "bpe": {"size": 70}}, "inherits bpe from `base`"),
        ({"train": {"continue_from": "data"}}, "no optimizer state"),
        ({"train": {"continue_from": "base"}}, "raise the limit at which it stopped .*`epochs: 4`"),
        ({"train": {"continue_from": "base", "epochs": 9}, "corpus": "new"}, "use `init_from`"),
        ({"train": {"continue_from": "base", "optimizer": "adagrad"}}, "optimizer` cannot change"),
        ({"train": {"continue_from": "base", "init_from": "base"}}, "only one of"),
    ],
)
def test_faults_are_found_before_any_job_starts(tmp_path, monkeypatch, experiment, message):
    monkeypatch.chdir(tmp_path)
    config = tiny_config(tmp_path)
    with_new_corpus(tmp_path, config)
    swept = {"extends": "base", "sweep": {"train.seed": [1, 2]}}
    config["experiments"] |= {"swept": swept, "next": experiment}
    with pytest.raises(UserError, match=f"experiments.next.*{message}"):
        Plan(config, tmp_path)


@pytest.mark.parametrize("description", ['{"format": "layers-model"}', "{}", "[1]"])
def test_the_model_folder_of_another_toolkit_is_refused_as_that(tmp_path, description):
    (tmp_path / "model.json").write_text(description, encoding="utf-8")
    with pytest.raises(UserError, match="was not written by seqmill"):
        ModelFolder.open(tmp_path)
