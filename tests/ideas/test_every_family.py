"""The table of families and features, cell by cell, on one brief training of each family.

A new family needs its entry in CASES, and a new feature its entries in EFFECTS and ASKED.
"""

import json
from contextlib import chdir
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

import seqmill
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ParsedSplit
from seqmill.data.dataset import Dataset
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.folder import JobFolder
from seqmill.errors import UserError
from seqmill.families.features import FEATURES
from seqmill.files.atomic import read_json
from tests.ideas.helpers import lines
from tests.project import Project, command, run_in_process
from tests.sounds import RATE, sentences, spoken
from tests.tiny import EVERY_KIND, family_of, tiny_config

CTC, FUSION = {"beam": 4, "alpha": 1, "beta": 0}, {"beam": 3, "lm_weight": 1}
# The layer to replace, the score that ranks epochs, and `decode`. A language model's weight is
# given, as tuning may find that so poor a model does best without it.
CASES = {
    "transformer": ("decoder.layers.0.self_attention", "chrf", FUSION),
    "deepspeech2": ("recurrent.0", "cer", CTC),
    "conformer": ("encoder.layers.0.convolution", "cer", CTC),
    "conformer-translation": ("encoder.layers.0.convolution", "chrf", CTC),
    "tdnn-lstm": ("lstm1", "wer", {"lm_weight": 1}),
    "tree-lstm": ("cell", "length", {}),
    "char-rnn": ("layers.1", "bits_per_char", {"max_length": 8}),
    "huggingface-speech/wav2vec2": ("*.layers.0.feed_forward", "cer", CTC),
    "huggingface-speech/whisper": ("*.decoder.layers.0.fc2", "cer", FUSION | {"max_length": 6}),
    "huggingface-speech-translation": (
        "*.decoder.layers.0.fc2",
        "chrf",
        FUSION | {"max_length": 12},
    ),
    "huggingface-translation": ("*.decoder.layers.0.fc2", "chrf", FUSION | {"max_length": 6}),
    "huggingface-classes": ("*.layer.0.intermediate", "length", {}),
    "huggingface-dialogue": ("*.h.0.mlp", "bits_per_char", {"temperature": 1, "max_length": 6}),
    "huggingface-prompted-translation": (
        "*.layers.0.mlp",
        "chrf",
        {"beam": 3, "lm_weight": 0.1, "max_length": 6},
    ),
    "huggingface-prompted-classes": ("*.layers.0.mlp", "length", {}),
    "huggingface-prompted-dialogue": (
        "*.layers.0.mlp",
        "bits_per_char",
        {"temperature": 1, "max_length": 6},
    ),
}


def at_speed(rate):
    return [{"type": "speed", "params": {"min_speed_rate": rate, "max_speed_rate": rate}}]


# What an experiment gets for each feature that an experiment can ask for.
ASKED = {
    "language_model": {"language_model": {}},
    "augment": {"augment": at_speed(0.9)},
    "decode.nbest": {"decode": {"nbest": 3}},
}


def with_every_feature(folder, kind):
    layer, select_by, decode = CASES[kind]
    config, family = tiny_config(folder, kind), family_of(kind)
    base = config["experiments"]["base"]
    for feature in ASKED.keys() - family.task.meaningless.keys():
        base |= ASKED[feature]
    base["decode"] = base.get("decode", {}) | decode
    base["model"]["replace"] = {"mine": {"layer": layer, "by": "tests.ideas.parts:Scaled"}}
    base["model"]["losses"] = {"mine": {"layer": layer, "by": "tests.ideas.parts:Tracker"}}
    base["train"] |= {"epochs": 2, "select_by": select_by, "select_items": 4}
    base["train"]["save_epochs"] = "all"
    if "max_length" in decode:
        base["train"]["select_decode"] = {"max_length": decode["max_length"]}
    if not issubclass(family.item, Utterance):  # A recogniser must learn enough to write words.
        base["train"]["partition_epoch"] = 2
    base["train"].pop("dropout_schedule", None)
    base["score"] = {"metrics": ["tests.ideas.parts:length"]}
    if "language_model" in base:
        fields = family.settings.model_fields["tuning"].annotation.model_fields
        base["tuning"] = {key: [1] for key in ("alphas", "betas", "lm_weights") if key in fields}
    return config


@pytest.fixture(scope="module", params=EVERY_KIND)
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ideas")
    config = with_every_feature(folder, request.param)
    out, plan = run_in_process(folder, config)

    def further(steps=("decode",), **experiment):
        """The pipeline of one more experiment, which is run as far as `steps`."""
        more = config | {"experiments": config["experiments"] | {"further": experiment}}
        return run_in_process(folder, more, steps)[1].pipelines["further"]

    with chdir(folder):
        yield SimpleNamespace(
            out=out,
            folder=folder,
            config=config,
            family=family_of(request.param),
            select_by=CASES[request.param][1],
            base=plan.pipelines["base"],
            further=further,
        )


def searched(run, model):
    """All that search finds for the dev set, scores included."""
    model.folder = replace(model.folder, decoding={"decode": run.base.variant.written["decode"]})
    examples = Dataset(run.out(run.base.job("encoded.dev")))
    return [vars(output) for output in model.search({}).run(examples[n] for n in range(3))]


def assert_differ(one, other):
    with pytest.raises(AssertionError):
        np.testing.assert_equal(one, other)


def weights_of(run, pipeline):
    return load_file(run.out(pipeline.weights) / "model.safetensors")


def nbest_of(run, pipeline):
    """The number, text and score of each entry."""
    entries = (line.split(" ||| ") for line in lines(run.out(pipeline.decoded["dev"]) / "nbest"))
    return [(int(number), text, float(score)) for number, text, _, score in entries]


def an_ensemble_is_the_mean_of_its_members(run):
    twice = run.further(("score",), models=["base", "base"])
    alone, twice = (run.out(each.decoded["dev"]) for each in (run.base, twice))
    assert alone != twice
    for path in alone.iterdir():
        if path.name == "bits":  # The logits are normalised once more.
            np.testing.assert_allclose(np.loadtxt(twice / "bits"), np.loadtxt(path), atol=1e-2)
        else:
            assert (twice / path.name).read_bytes() == path.read_bytes()

    ensemble = seqmill.load(run.out(run.further(("package",), models=["base@1", "base@2"]).model))
    together = searched(run, ensemble)
    assert len(ensemble.folder.members) == 2
    for member in ensemble.folder.members:
        assert_differ(searched(run, seqmill.load(member.path)), together)


def the_replaced_layer_is_trained_and_search_scores_it(run):
    model = seqmill.load(run.out(run.base.model))
    [scale] = [each for name, each in model.model.named_parameters() if name.endswith(".scale")]
    assert scale != 0.5
    before = searched(run, model)
    np.testing.assert_equal(searched(run, model), before)
    with torch.no_grad():
        scale *= -1
    assert_differ(searched(run, model), before)


def the_term_is_learned_from_and_has_a_curve(run):
    assert weights_of(run, run.base)["own_losses.mine.size"] > 0
    epochs = read_json(run.out(run.base.weights) / "training.json")["epochs"]
    assert all(epoch["dev"]["mine_loss"] > 0 for epoch in epochs)


def another_language_model_changes_the_search_alone(run):
    (run.folder / "skewed.txt").write_text("dab dab zehn zehn\n" * 300, encoding="utf-8")
    other = run.further(extends="base", language_model={"extra_text": ["skewed.txt"]})
    torch.testing.assert_close(weights_of(run, other), weights_of(run, run.base), atol=0, rtol=0)
    assert nbest_of(run, other) != nbest_of(run, run.base)


def another_speed_changes_the_weights(run):
    faster = run.further(("train",), extends="base", augment=at_speed(1.1))
    ours, theirs = weights_of(run, run.base), weights_of(run, faster)
    assert any(not torch.equal(ours[name], theirs[name]) for name in ours)


def the_list_starts_with_the_output(run):
    entries, outputs = nbest_of(run, run.base), lines(run.out(run.base.decoded["dev"]) / "hyp")
    assert len(entries) > len(outputs)
    for number, best in enumerate(outputs):
        _, texts, scores = zip(*(each for each in entries if each[0] == number), strict=True)
        assert texts[0] == best and len(texts) <= 3
        if run.family.task.name != "dialogue":  # Replies are drawn.
            assert list(scores) == sorted(scores, reverse=True)
        if issubclass(run.family.item, Utterance):
            assert len(set(texts)) == len(texts)


def a_long_recording_is_cut_at_its_pauses(run):
    samples = np.random.default_rng(0).normal(0, 0.01, (4, 10 * RATE))
    for row, text in zip(samples, sentences(4, seed=4), strict=True):
        row[RATE : RATE + len(spoken(text))] = spoken(text)
    soundfile.write("long.wav", samples.flatten(), RATE)
    printed = command("predict", run.out(run.base.model), "long.wav", "--format=segments")
    spans = [tuple(map(float, line.split("\t")[1:3])) for line in printed.splitlines()]
    assert all(end - start <= 30 for start, end in spans)
    assert all(any(start < at < end for start, end in spans) for at in (1.1, 11.1, 21.1, 31.1))


EFFECTS = {
    "models": an_ensemble_is_the_mean_of_its_members,
    "model.replace": the_replaced_layer_is_trained_and_search_scores_it,
    "model.losses": the_term_is_learned_from_and_has_a_curve,
    "language_model": another_language_model_changes_the_search_alone,
    "augment": another_speed_changes_the_weights,
    "decode.nbest": the_list_starts_with_the_output,
    "long recordings": a_long_recording_is_cut_at_its_pauses,
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_has_its_effect_or_is_refused_as_meaningless(run, feature):
    reason = run.family.task.meaningless.get(feature)
    if reason is None:
        EFFECTS[feature](run)
    elif feature == "long recordings":  # No setting asks for these, but an option of `predict`.
        with pytest.raises(UserError, match="is for models of speech"):
            command("predict", run.out(run.base.model), "--format=segments", stdin="")
    else:
        experiment = run.config["experiments"]["base"] | ASKED[feature]
        with pytest.raises(UserError) as refusal:
            Plan(run.config | {"experiments": {"base": experiment}}, run.folder / "results")
        assert f"base.{feature}: it has no meaning" in str(refusal.value)
        assert reason in str(refusal.value)


def test_a_model_with_ctc_aligns_a_text_and_any_other_says_that_it_cannot(run):
    soundfile.write("said.wav", spoken("aabb  ccaadd"), RATE)
    (run.folder / "said.txt").write_text("Ab, cad.", encoding="utf-8")
    model = run.out(run.base.model)
    has_ctc = "alpha" in run.config["experiments"]["base"]["decode"]
    if not has_ctc or run.family.task.name != "recognition":
        with pytest.raises(UserError, match="aligning needs a speech recogniser with CTC"):
            command("align", model, "said.wav", "said.txt")
        return
    twice = run.out(run.further(("package",), models=["base", "base"]).model)
    alone, together = (command("align", each, "said.wav", "said.txt") for each in (model, twice))
    first, second = map(str.split, alone.splitlines())
    assert (first[4], second[4]) == ("Ab,", "cad.") and together == alone
    assert 0 <= float(first[2]) < float(second[2]) < 0.72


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
