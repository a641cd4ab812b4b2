"""Audio counts by its content, wherever it lies."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from seqmill.engine.plan.jobs import listings
from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.schedule import awaited_by
from seqmill.engine.runner.preflight import check_files
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.errors import UserError
from tests.hooks import after_import
from tests.project import Project, run_in_process
from tests.sounds import audio_file, spoken, write_manifest
from tests.tiny import tiny_config


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = tiny_config(tmp_path, "deepspeech2")
    noise = write_manifest(tmp_path, "noise", [None], [np.ones(99) / 2])["manifest"]
    params = {"min_snr_dB": 0, "max_snr_dB": 9, "noise_manifest_path": noise}
    config["experiments"]["base"]["augment"] = [{"type": "noise", "params": params}]
    return config


def training(config):
    return Plan(config, Path("results").absolute()).pipelines["base"].weights


def move_audio(folder):
    shutil.move(folder / "data" / "audio", folder / "elsewhere")
    for manifest in folder.glob("data/*.jsonl"):
        manifest.write_bytes(manifest.read_bytes().replace(b'"audio/', b'"elsewhere/'))


def test_moved_audio_keeps_its_hashes(config, tmp_path):
    before = training(config).hash
    move_audio(tmp_path)
    assert training(config).hash == before


@pytest.mark.parametrize("name", ["train-0", "dev-0", "noise-0"])
def test_other_audio_with_the_same_transcripts_gets_other_hashes(config, name):
    before = training(config).hash
    Path(f"data/audio/{name}.wav").write_bytes(audio_file(spoken("dd")))
    assert training(config).hash != before


def test_a_job_refuses_audio_that_changed_after_planning(config, tmp_path):
    parse = training(config).inputs["train"].inputs["parsed"]
    folder, order = JobFolder.at(tmp_path, parse.address), JobSpec.of(parse, {})
    check_files(folder, order)
    Path("data/audio/train-0.wav").write_bytes(audio_file(spoken("dd")))
    with pytest.raises(UserError, match=r"train\.jsonl or its audio has changed"):
        check_files(folder, order)


def test_planning_opens_no_audio_of_a_large_corpus(config, monkeypatch):
    monkeypatch.setattr(listings, "MOST_BYTES_READ", 0)
    opened = []
    monkeypatch.setattr(
        "seqmill.engine.store.digests.sha256", lambda path: opened.append(path) or ""
    )
    assert len(awaited_by([training(config)])) == 3
    assert {path.suffix for path in opened} == {".jsonl"}


def test_a_downloaded_manifest_cannot_name_local_audio(config):
    config["corpora"]["tiny"]["splits"]["dev"]["manifest"] = "https://example.org/dev.jsonl"
    with pytest.raises(UserError, match="`manifest` is a download, and the audio is not"):
        training(config)


def test_after_a_move_one_command_digests_a_large_corpus_goes_on_and_retrains_nothing(tmp_path):
    project = Project.create(tmp_path, "deepspeech2")
    project.base.update({"language_model": False, "train": {"epochs": 1}})
    run_in_process(tmp_path, project.config)
    move_audio(tmp_path)
    after_import(
        project, "seqmill.engine.plan.jobs.listings", "MOST_BYTES_READ = 100_000"
    )  # Dev has fewer.
    project.base["score"] = {"case": "upper"}
    assert project.computed_by("all") == ["digest", "score"]
    assert "wer" in project.scores()["dev"]
