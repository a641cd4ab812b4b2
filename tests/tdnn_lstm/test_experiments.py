"""Whole experiments on generated speech."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import seqmill
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.job import with_ancestors
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from tests.project import run_in_process
from tests.sounds import spoken, write_manifest
from tests.tdnn_lstm.tiny import WORDS, sentences
from tests.tiny import tiny_config

TEST = sentences(10, seed=3)
LETTER_S = 0.06


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lfmmi")
    config = tiny_config(folder, "tdnn-lstm")
    (folder / "lexicon.txt").write_text("".join(f"{w} {' '.join(w)}\n" for w in WORDS), "utf-8")
    (folder / "vectors.ark").write_text("s0 [ 1 0 ]\ns1 [ 0 1 ]\n", "utf-8")
    corpus = config["corpora"]["tiny"]
    corpus["speaker_vectors"], splits = "vectors.ark", corpus["splits"]
    splits["train"] = [splits["train"], write_manifest(folder, "short", ["dab"], [np.zeros(520)])]
    splits["test"] = write_manifest(folder, "test", TEST)
    splits["odd"] = write_manifest(folder, "odd", ["né", ""], [spoken("ab"), np.zeros(0)])
    config["experiments"] |= {
        "ctc": {"extends": "base", "objective": {"kind": "ctc"}},
        "full": {
            "extends": "base",
            "speaker_vector_size": 2,
            "objective": {"xent": 0.1, "xent_from": 0.3},
            "units": {"lexicon": "lexicon.txt", "biphones": 3},
            "augment": [{"type": "speed", "params": {"min_speed_rate": 0.9, "max_speed_rate": 1}}],
            "train": {"keep": "combine", "select_by": "mmi_loss", "shrinkage": {"factor": 0.99}},
        },
    }
    out, plan = run_in_process(folder, config)
    return SimpleNamespace(folder=folder, out=out, **plan.pipelines)


@pytest.mark.parametrize("name", ["base", "ctc", "full"])
def test_it_learns_to_recognise(finished, name):
    scores = read_json(finished.out(getattr(finished, name).scored["test"]) / "scores.json")
    assert scores["wer"]["value"] < 15


def test_tuning_keeps_the_best_of_its_trials(finished):
    tuned = read_json(finished.out(finished.base.model) / "tuning" / "tuned.json")
    assert [trial["lm_weight"] for trial in tuned["trials"]] == [0.5, 1, 2]
    dev = read_json(finished.out(finished.base.scored["dev"]) / "scores.json")
    assert dev["wer"]["value"] == tuned["wer"] == min(trial["wer"] for trial in tuned["trials"])


def test_the_ctm_has_each_word_about_where_it_was_said(finished):
    decoded = finished.out(finished.base.decoded["test"])
    heard, lines = ((decoded / name).read_text("utf-8").splitlines() for name in ("hyp", "ctm"))
    right = {f"test-{number}": text for number, text in enumerate(TEST) if heard[number] == text}
    rows = [row for row in map(str.split, lines) if row[0] in right]
    assert len(right) >= 7
    assert [(row[0], row[4], float(row[2]) + float(row[3]) / 2) for row in rows] == [
        (name, word[0], pytest.approx(LETTER_S * sum(word.span()) / 2, abs=2 * LETTER_S))
        for name, text in right.items()
        for word in re.finditer(r"\w+", text)
    ]


def test_too_short_audio_is_left_out_of_training_and_odd_audio_is_scored(finished):
    left_out = read_json(finished.out(finished.base.weights) / "training.json")["left_out"]
    assert [(reason[:14], count) for reason, count in left_out.items()] == [("too few frames", 1)]
    report = (finished.out(finished.base.scored["odd"]) / "wer").read_text(encoding="utf-8")
    assert "Scored 2 sentences" in report


def test_the_model_folder_predicts_what_the_pipeline_wrote(finished):
    files = [finished.folder / f"data/audio/test-{number}.wav" for number in range(len(TEST))]
    pairs = [(file, np.eye(2)[number % 2]) for number, file in enumerate(files)]
    for pipeline, inputs in ((finished.base, files), (finished.full, pairs)):
        model = seqmill.load(finished.out(pipeline.model))
        written = (finished.out(pipeline.decoded["test"]) / "hyp").read_text(encoding="utf-8")
        assert model.predict(inputs) == written.splitlines()
        assert model.predict(inputs, lm_weight=1000) != written.splitlines()
    with pytest.raises(UserError, match="has no speaker vector, and `speaker_vector_size` is 2"):
        model.predict(files)


@pytest.fixture
def plan_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = tiny_config(tmp_path, "tdnn-lstm")

    def plan_of(change):
        config["experiments"]["other"] = {"extends": "base", **change}
        return Plan(config, tmp_path)

    return plan_of


@pytest.mark.parametrize(
    "change, jobs",
    [
        ({"decode": {"lm_weight": 2}}, set()),
        ({"tuning": {"lm_weights": [9]}}, {"tuning", "package"}),
        (
            {"language_model": {"order": 2}},
            {"language-model", "decoding-graph", "tuning", "package"},
        ),
        ({"objective": {"leak": 0.2}}, {"train", "tuning", "package"}),
    ],
)
def test_a_setting_redoes_only_what_it_affects(plan_with, change, jobs):
    base, other = (with_ancestors(each.results) for each in plan_with(change).pipelines.values())
    assert {job.label.split()[0] for job in other if job not in base} == {*jobs, "decode", "score"}


@pytest.mark.parametrize(
    "change, message",
    [
        ({"model": {"layers": ["gru"]}}, r"model\.layers\.0: found `gru`, but a layer is `lstm`"),
        ({"model": {"layers": [[3, 0]]}}, "rising offsets"),
        ({"model": {"layers": [[0]]}}, "`layers` has none"),
        ({"model": {"recurrent": 99}}, "is a part of `projection`"),
        ({"objective": {"kind": "ctc", "xent": 1}}, "no effect with `kind: ctc`.*`xent: 0.0`"),
        ({"objective": {"xent_from": 0.2}}, "no effect without a weight in `xent`"),
        ({"language_model": {"unit": "characters"}}, "needs a model of `words`"),
        ({"train": {"dropout_schedule": "lstm.*=0,1"}}, r"The sites are: lstm1\.dropout\."),
    ],
)
def test_a_wrong_setting_is_explained_by_planning(plan_with, change, message):
    with pytest.raises(UserError, match=message):
        plan_with(change)
