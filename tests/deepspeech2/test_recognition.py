"""Whole experiments on generated speech."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import seqmill
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.job import with_ancestors
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from seqmill.scoring.sclite import score_by_sclite
from tests.ideas.helpers import lines
from tests.project import run_in_process
from tests.sounds import sentences, spoken, write_manifest
from tests.tiny import tiny_config

TEST = sentences(10, seed=3)
THREE_FRAMES = spoken("ab")[:520]  # Five frames of features, at a stride of 2.


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    config = tiny_config(folder, "deepspeech2")
    splits = config["corpora"]["tiny"]["splits"]
    short = write_manifest(folder, "short", ["aab", "cab"], [THREE_FRAMES] * 2)
    odd = ["aab", "Né", ""], [THREE_FRAMES, np.zeros(4000), np.zeros(0)]
    splits["train"] = [splits["train"], short]
    splits["test"] = write_manifest(
        folder, "test", [text.upper() + "!" for text in TEST], list(map(spoken, TEST))
    )
    splits["odd"] = write_manifest(folder, "odd", *odd)
    config["experiments"]["base"]["text"] = {"case": "lower", "strip_punctuation": True}
    out, plan = run_in_process(folder, config)
    return SimpleNamespace(folder=folder, out=out, base=plan.pipelines["base"])


def test_it_learns_to_recognise(finished):
    assert (
        read_json(finished.out(finished.base.scored["test"]) / "scores.json")["wer"]["value"] < 10
    )


def test_tuning_keeps_the_best_of_its_trials(finished):
    tuned = read_json(finished.out(finished.base.model) / "tuning" / "tuned.json")
    assert len(tuned["trials"]) == 4
    assert tuned["wer"] == min(trial["wer"] for trial in tuned["trials"]) <= tuned["greedy"]["wer"]


def test_too_short_audio_is_left_out_of_training_and_still_scored(finished):
    left_out = read_json(finished.out(finished.base.weights) / "training.json")["left_out"]
    assert [(reason[:14], count) for reason, count in left_out.items()] == [("too few frames", 1)]
    report = (finished.out(finished.base.scored["odd"]) / "wer").read_text(encoding="utf-8")
    assert " / 2, " in report and "Scored 3 sentences" in report


def test_the_model_folder_predicts_from_audio_files_what_the_pipeline_wrote(finished):
    model = seqmill.load(finished.out(finished.base.model))
    files = [finished.folder / f"data/audio/test-{number}.wav" for number in range(len(TEST))]
    written = (finished.out(finished.base.decoded["test"]) / "hyp").read_text(encoding="utf-8")
    assert model.predict(files) == written.splitlines()
    assert model.predict(files, beam=1) == [model.predict([file], beam=1)[0] for file in files]
    with pytest.raises(UserError, match=r"test\.jsonl`: the audio is damaged"):
        model.predict([finished.folder / "data/test.jsonl"])


@pytest.mark.skipif(not (shutil.which("sclite") or shutil.which("sctk")), reason="needs SCTK")
@pytest.mark.parametrize("split", ["test", "odd"])
def test_sclite_counts_the_same_errors(finished, split):
    decoded, scored = (
        finished.out(jobs[split]) for jobs in (finished.base.decoded, finished.base.scored)
    )
    by_sclite = score_by_sclite(decoded / "ctm", scored / "stm")[1]["wer"]
    assert by_sclite == (scored / "wer").read_text(encoding="utf-8")


def test_subwords_and_noise_without_a_language_model(tmp_path):
    config = tiny_config(tmp_path, "deepspeech2")
    noise = write_manifest(
        tmp_path, "noise", [None], [np.random.default_rng(0).normal(0, 0.1, 999)]
    )
    params = {"min_snr_dB": 20, "max_snr_dB": 30, "noise_manifest_path": noise["manifest"]}
    (tmp_path / "noise.json").write_text(json.dumps([{"type": "noise", "params": params}]), "utf-8")
    changes = {"bpe": {"size": 12}, "language_model": False, "augment": "noise.json"}
    config["experiments"]["base"] |= changes
    config["experiments"]["listed"] = {"extends": "base", "decode": {"beam": 4, "nbest": 3}}
    out, plan = run_in_process(tmp_path, config)
    base = plan.pipelines["base"]
    assert read_json(out(base.scored["dev"]) / "scores.json")["cer"]["value"] < 30
    assert read_json(out(base.model) / "model.json")["assets"] == ["statistics", "units"]

    decoded = out(plan.pipelines["listed"].decoded["dev"])
    entries = [line.split(" ||| ") for line in lines(decoded / "nbest")]
    for number, best in enumerate(lines(decoded / "hyp")):
        texts, scores = zip(*(row[1::2] for row in entries if int(row[0]) == number), strict=True)
        assert texts[0] == best and 1 < len(set(texts)) == len(texts) <= 3
        assert list(scores) == sorted(scores, key=float, reverse=True)


@pytest.mark.parametrize(
    "change, steps",
    [
        ({"decode": {"beam": 1, "alpha": 2}}, {"decode", "score"}),
        ({"score": {"case": "upper"}}, {"score"}),
        ({"language_model": {"order": 2}}, {"prepare", "package", "decode", "score"}),
        ({"tuning": {"alphas": [9]}}, {"prepare", "package", "decode", "score"}),
        (
            {"augment": [{"type": "resample", "params": {"new_sample_rate": 4000}}]},
            {"train", "prepare", "package", "decode", "score"},
        ),
    ],
)
def test_a_setting_redoes_only_what_it_affects(tmp_path, monkeypatch, change, steps):
    monkeypatch.chdir(tmp_path)
    config = tiny_config(tmp_path, "deepspeech2")
    config["experiments"]["other"] = {"extends": "base", **change}
    base, other = (
        with_ancestors(each.results) for each in Plan(config, tmp_path).pipelines.values()
    )
    assert {job.step for job in other if job not in base} == steps
