"""What went wrong for the original's users, and the recipes."""

import json

import pytest
import torch

import seqmill
from seqmill.data.views.alphabet import learn_alphabet
from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError
from seqmill.models.char_rnn import CharRnn
from seqmill.models.hardware.memory import count_parameters
from tests.char_rnn.tiny import counting, write_transcript
from tests.project import CHECKOUT, run_in_process
from tests.tiny import tiny_config

RECIPES = CHECKOUT / "config/recipes"


@pytest.fixture
def config(tmp_path):
    config = tiny_config(tmp_path, "char-rnn")
    config["experiments"]["base"]["train"]["max_updates"] = 2
    config["experiments"]["base"]["decode"] = {"max_length": 5}
    return config


@pytest.fixture
def run(tmp_path, config):
    def ran():
        out_of, plan = run_in_process(tmp_path, config)
        base = plan.pipelines["base"]
        scores = json.loads((out_of(base.scored["dev"]) / "scores.json").read_bytes())
        return seqmill.load(out_of(base.model)).model, scores["bits_per_char"]

    return ran


def test_neither_an_old_checkpoint_nor_a_cache_overrides_what_is_asked_for(tmp_path, config, run):
    first, score = run()
    config["experiments"]["base"]["model"]["blocks"] = 1
    assert run()[0].output.in_features == first.output.in_features // 2
    write_transcript(tmp_path, "train", [["other words"] * 50])
    assert run()[1]["baselines"]["unigram"] > score["baselines"]["unigram"] + 1


def test_text_too_short_for_a_batch_is_explained_before_training(tmp_path, run):
    write_transcript(tmp_path, "train", [["hi", "ho"]])
    with pytest.raises(UserError, match=r"has 10 tokens to predict.*192.*train\.batch_tokens"):
        run()


def test_a_dev_split_may_be_shorter_than_one_row(tmp_path, run):
    write_transcript(tmp_path, "dev", [["hi"]])
    assert run()[1]["characters"] == 6


def test_running_out_of_memory_names_the_batch_and_the_blocks(run, monkeypatch):
    monkeypatch.setattr(CharRnn, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(UserError, match=r"Lower `train\.batch_tokens`, or lower `model\.blocks`"):
        run()


def test_subwords_are_scored_on_the_same_characters(config, run):
    _, by_characters = run()
    config["experiments"]["base"] |= {"alphabet": {}, "bpe": {"size": 290}}
    model, by_subwords = run()
    assert model.vocabulary.size == 290
    characters = sum(len(turn) + 3 for turns in counting(8, seed=2) for turn in turns) + 8
    assert by_subwords["characters"] == characters
    assert by_subwords["baselines"] == by_characters["baselines"]


@pytest.mark.parametrize("name", ["chitchat", "cornell", "reddit"])
def test_the_recipes_plan(tmp_path, name):
    assert (
        "test"
        in Plan.read([RECIPES / f"{name}.yaml"], tmp_path).pipelines[f"{name}-char-rnn"].scored
    )


def test_the_full_size_recipe_is_the_original_s(tmp_path):
    plan = Plan.read([RECIPES / "reddit-full.yaml"], tmp_path)
    settings = plan.pipelines["reddit-full"].variant.settings
    learn_alphabet(settings.alphabet, {"parsed.train": []}, tmp_path)
    with torch.device("meta"):
        assert count_parameters(CharRnn(settings, {"alphabet": tmp_path})) == 228_120_704
