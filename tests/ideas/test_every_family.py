"""One brief training of each family, with a layer and a metric of the user's own."""

import json
from contextlib import chdir
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import seqmill
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ParsedSplit
from seqmill.data.dataset import Dataset
from seqmill.engine.store.folder import JobFolder
from seqmill.files.atomic import read_json
from tests.ideas.helpers import lines
from tests.project import Project, run_in_process
from tests.tiny import tiny_config

# The layer to replace, the score that ranks epochs, and further settings.
CASES = {
    "transformer": ("decoder.layers.0.self_attention", "chrf", {"decode": {"beam": 2, "nbest": 2}}),
    "deepspeech2": ("recurrent.0", "cer", {"decode": {"nbest": 3}, "augment": []}),
    "tdnn-lstm": ("lstm1", "wer", {"decode": {"nbest": 3}}),
    "tree-lstm": ("cell", "length", {}),
    "char-rnn": ("layers.1", "bits_per_char", {"decode": {"max_length": 8}}),
}


@pytest.fixture(scope="module", params=CASES)
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ideas")
    layer, select_by, more = CASES[request.param]
    config = tiny_config(folder, request.param)
    base = config["experiments"]["base"]
    base["model"]["replace"] = {"mine": {"layer": layer, "by": "tests.ideas.parts:Scaled"}}
    base["train"] |= {"epochs": 2, "select_by": select_by, "select_items": 4}
    base["train"].pop("dropout_schedule", None)
    base |= {"score": {"metrics": ["tests.ideas.parts:length"]}, **more}
    config["experiments"] |= {
        "twice": {"models": ["base", "base"]},
        "epochs": {"models": ["base@1", "base@2"]},
    }
    out, plan = run_in_process(folder, config)
    with chdir(folder):
        yield SimpleNamespace(
            out=out,
            folder=folder,
            config=config,
            family=request.param,
            layer=layer,
            select_by=select_by,
            **plan.pipelines,
        )


def searched(run, model):
    """All that search writes for the dev set, scores included."""
    decode = run.base.variant.written.get("decode", {})
    examples = Dataset(run.out(run.base.job("encoded.dev")))
    model.folder = replace(model.folder, decoding={"decode": decode})
    return [vars(output) for output in model.search({}).run(examples[n] for n in range(4))]


def test_the_replaced_layer_is_trained_and_search_scores_it(run):
    folder = run.out(run.base.model)
    assert load_file(folder / "model.safetensors")[f"{run.layer}.scale"] != 0.5
    model = seqmill.load(folder)
    before = searched(run, model)
    np.testing.assert_equal(searched(run, model), before)
    with torch.no_grad():
        model.model.get_submodule(run.layer).scale *= -1
    with pytest.raises(AssertionError):
        np.testing.assert_equal(searched(run, model), before)


def test_a_score_of_decoded_dev_chooses_the_epoch(run):
    training = read_json(run.out(run.base.weights) / "training.json")
    scores = [epoch["dev"][run.select_by] for epoch in training["epochs"]]
    best = max if run.select_by in ("chrf", "length") else min
    assert training["kept_epochs"] == [1 + scores.index(best(scores))]


def test_an_own_metric_follows_those_of_the_family(run):
    scores = read_json(run.out(run.base.scored["dev"]) / "scores.json")
    outputs = lines(run.out(run.base.decoded["dev"]) / "hyp")
    assert next(iter(scores)) != "length"
    assert scores["length"]["value"] == pytest.approx(np.mean(list(map(len, outputs))))
    assert scores["length"]["low"] <= scores["length"]["value"] <= scores["length"]["high"]


def test_an_ensemble_of_a_model_with_itself_equals_the_model(run):
    alone, twice = (run.out(each.decoded["dev"]) for each in (run.base, run.twice))
    assert alone != twice
    for path in alone.iterdir():
        if path.name == "bits":  # The logits are normalised once more.
            np.testing.assert_allclose(np.loadtxt(twice / "bits"), np.loadtxt(path), atol=1e-2)
        else:
            assert (twice / path.name).read_bytes() == path.read_bytes()


def test_an_ensemble_listens_to_each_member(run):
    ensemble = seqmill.load(run.out(run.epochs.model))
    together = searched(run, ensemble)
    for member in ensemble.folder.members:
        with pytest.raises(AssertionError):
            np.testing.assert_equal(searched(run, seqmill.load(member.path)), together)


@pytest.mark.parametrize("run", ["deepspeech2", "tdnn-lstm"], indirect=True)
def test_speech_lists_different_transcripts_best_first(run):
    decoded = run.out(run.base.decoded["dev"])
    entries = [line.split(" ||| ") for line in lines(decoded / "nbest")]
    assert len(entries) > 8
    for number, best in enumerate(lines(decoded / "hyp")):
        _, texts, _, scores = zip(*(e for e in entries if e[0] == str(number)), strict=True)
        assert texts[0] == best
        assert len(set(texts)) == len(texts) <= 3
        assert list(scores) == sorted(scores, key=float, reverse=True)


@pytest.mark.parametrize("run", ["deepspeech2"], indirect=True)
def test_confident_transcripts_become_training_data(run, tmp_path):
    project = Project(run.folder, run.config).copy_to(tmp_path)
    heard = list(map(json.loads, lines(run.out(run.base.decoded["dev"]) / "jsonl")))
    threshold = sorted(each["confidence"] for each in heard)[-3]
    labelled = {
        "format": "pseudo-labels",
        "manifest": {"corpus": "tiny", "split": "dev"},
        "transcripts": {"experiment": "base", "output": "dev.jsonl"},
        "min_confidence": threshold,
    }
    tiny = project.config["corpora"]["tiny"]
    project.config["corpora"]["more"] = tiny | {"splits": tiny["splits"] | {"train": labelled}}
    train = {"init_from": "base", "epochs": 1}
    project.config["experiments"]["student"] = {"corpus": "more", "train": train}
    assert project.run("student").count("train") == 1
    assert project.run("student") == []
    student = project.last.plan.pipelines["student"]
    parsed = JobFolder.at(project.results, student.job("parsed.train").address)
    items = ParsedSplit(parsed.out, Utterance)
    confident = [each["text"] for each in heard if each["confidence"] >= threshold]
    assert [item.text for item in items] == confident
    assert len(confident) < len(heard)
