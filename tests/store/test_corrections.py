"""Results that release 0.1.0 got wrong are computed again, and no others."""

import json
from dataclasses import replace

import pytest

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.engine.plan.forecast import Forecast, Prediction
from seqmill.engine.plan.schedule import must_run
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.job import Job, JobSpec
from seqmill.engine.store.old_formats.corrections import suspected_fault
from seqmill.engine.store.record import CORRECTIONS, Record, write_record
from tests.project import Project, run_in_process
from tests.sounds import audio_file, tone

OLD = Record("digest", {}, {}, {}, "attempt", None, 1.0)
WAV = audio_file(tone(440, 0.2))
LOWER = {"text": {"case": "lower"}}


def stored(results, step, settings, files, **inputs):
    job = Job(step, {}, settings, inputs)
    folder = JobFolder.at(results, job.address)
    folder.place(JobSpec.of(job, {}), "test")
    folder.out.mkdir()
    for name, content in files.items():
        (folder.out / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return job, folder


@pytest.mark.parametrize(
    ("step", "settings", "files", "text", "fault"),
    [
        ("score", {}, {"scores.json": '{"bleu": {}}'}, "我们在河边散步。", "spaces"),
        ("score", {}, {"scores.json": '{"wer": {}}'}, "วันนี้อากาศดี", "spaces"),
        (
            "score",
            {},
            {"scores.json": '{"bleu": {}}'},
            "Das Zeichen 水 heißt auf Deutsch Wasser",
            None,
        ),
        ("score", {}, {"scores.json": '{"wer": {}}'}, "", "empty references"),
        ("score", {"sections": {"score": {"case": "lower"}}}, {}, "İzmir", "lowered"),
        ("encode", {"sections": LOWER}, {}, "İzmir", "lowered"),
        ("encode", {"sections": LOWER}, {}, "Izmir", None),
        ("encode", {"sections": {}}, {}, "İzmir", None),
        (
            "prepare",
            {
                "settings": {
                    "text": {"strip_punctuation": True},
                    "units": {"lexicon": {"$file": "a"}},
                }
            },
            {},
            "in",
            "abbreviations",
        ),
        *(
            (
                "score",
                {},
                {
                    "scores.json": '{"root_accuracy": {}}',
                    "confusions.tsv": f"nodes\treference\t0\t1\nroot\t{label}\t2\t0\n",
                },
                "",
                fault,
            )
            for label, fault in (("-1", "no class"), ("1", None))
        ),
    ],
)
def test_an_old_result_is_judged_by_its_data(tmp_path, step, settings, files, text, fault):
    parsed, _ = stored(tmp_path, "parse", {}, {"items.jsonl": json.dumps(["水", text]) + "\n"})
    _, folder = stored(tmp_path, step, settings, files, parsed=parsed)
    found = suspected_fault(folder, OLD)
    assert fault in found if fault else found is None
    assert suspected_fault(folder, replace(OLD, corrections=CORRECTIONS)) is None


@pytest.mark.parametrize(
    ("sound", "is_suspect"),
    [(WAV, False), (WAV[:40] + bytes(4) + WAV[44:], True), (b"\xff\xf3\x88\xc4", True)],
    ids=["WAV", "unclosed WAV", "MP3"],
)
def test_old_audio_is_judged_by_its_headers(tmp_path, sound, is_suspect):
    items = Utterance.encode_lines([Utterance("a", stored=("sound.bin", 0, len(sound)))])
    settings = {"parts": [{"format": "kaldi"}]}
    _, folder = stored(tmp_path, "parse", settings, {"items.jsonl": items, "sound.bin": sound})
    assert bool(suspected_fault(folder, OLD)) == is_suspect


@pytest.mark.parametrize("comes_out_different", [True, False])
def test_a_suspect_result_is_redone_and_what_reads_it_only_if_it_changes(
    tmp_path, monkeypatch, comes_out_different
):
    # Repeated utterances share their ids in any release, and segments did so in 0.1.0 only.
    lines = [{"audio_filepath": "a.wav", "text": "a", "offset": start} for start in (0, 0.1)]
    (tmp_path / "a.wav").write_bytes(WAV)
    (tmp_path / "list").write_text(json.dumps(lines[: 1 + comes_out_different]), encoding="utf-8")
    splits = {"train": {"manifest": "list", "repeat": 2}, "dev": {"manifest": "list"}}
    step = {"command": "date +%N > {out}/time", "inputs": {"a": {"corpus": "c", "split": "train"}}}
    config = {
        "corpora": {"c": {"format": "audio-manifest", "splits": splits}},
        "steps": {"s": step},
    }
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Utterance, "make_distinct", lambda *given: 0)
        out, plan = run_in_process(tmp_path, config)
    parse, last = plan.graph.parsed["c", "train"], plan.steps["s"]
    folder, before = JobFolder.at(plan.results, parse.address), (out(last) / "time").read_bytes()
    assert not must_run([last], (), Freshness(plan.results))

    write_record(folder.path, replace(folder.record(), corrections=0))
    assert must_run([last], (), Freshness(plan.results))[0] is parse
    assert Forecast(Freshness(plan.results)).of(parse) == Prediction.COMPUTES
    run_in_process(tmp_path, config)
    assert not must_run([last], (), Freshness(plan.results))
    assert ((out(last) / "time").read_bytes() != before) == comes_out_different


@pytest.mark.parametrize("kind", ["tsv", "kaldi"])
def test_a_suspect_result_is_kept_until_its_raw_data_is_back(tmp_path, kind):
    project = Project(tmp_path, {"tracking": {"enabled": False}})
    project.write("data/pairs.tsv", "Hello\tHallo\n")
    project.write("lists/wav.scp", "a data/a.wav\n")
    project.write("lists/text", "a hello\n")
    (tmp_path / "data/a.wav").write_bytes(WAV)
    part = {"file": "data/pairs.tsv"} if kind == "tsv" else {"folder": "lists", "repeat": 2}
    step = {"command": "date +%N > {out}/time", "inputs": {"a": {"corpus": "c", "split": "train"}}}
    project.config["corpora"] = {"c": {"format": kind, "splits": {"train": part}}}
    project.config["steps"] = {"s": step}
    assert "step" in project.run()
    [parse] = project.jobs("parse")
    assert parse.last_spec().versions[kind] == 1  # Or what 0.1.0 stored would have another address.
    write_record(parse.path, replace(parse.record(), corrections=0))

    (tmp_path / "data").rename(tmp_path / "elsewhere")
    assert project.run() == []
    part["file"] = "elsewhere/pairs.tsv"
    if kind == "kaldi":
        del part["file"]
        project.write("lists/wav.scp", "a elsewhere/a.wav\n")
    assert project.run() == ["parse"]
    assert project.run() == []
