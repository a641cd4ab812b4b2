"""The overlap counts all that a model has trained on, and stands beside its scores."""

import csv
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from seqmill.engine.store.record import write_record
from tests.project import Project
from tests.results.pretend import pretend_project, pretend_to_train, rows_of, trained
from tests.results.systems import write_lines
from tests.sounds import audio_file, spoken, write_manifest

WORDS = ["ab", "cad", "bc", "dab"]


@pytest.fixture(autouse=True)
def pretend(monkeypatch):
    pretend_to_train(monkeypatch)


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    experiments = {
        "base": trained(),
        "parent": trained(corpus="leaky"),
        "child": trained(init_from="parent"),
        "grandchild": trained(init_from="child"),
        "longer": {"train": {"continue_from": "grandchild", "epochs": 99}},
        "honest": trained(init_from="base"),
        "tainted": trained(corpus="leaky", init_from="base"),
        "together": {"models": ["base", "tainted"]},
    }
    project = pretend_project(tmp_path_factory.mktemp("family"), experiments)
    with pytest.MonkeyPatch.context() as monkeypatch:
        pretend_to_train(monkeypatch)
        project.run()
        for name in ("copy", "foreign"):
            shutil.copytree(
                project.results / "experiments/child/model",
                project.folder / name,
                copy_function=shutil.copyfile,
            )
        project.write("foreign/model.safetensors", '["trained elsewhere", 0.2]')
        experiments |= {
            "linked": {"models": ["results/experiments/child/model"], "corpus": "clean"},
            "from-copy": trained(init_from="copy"),
            "from-elsewhere": trained(init_from="foreign"),
        }
        project.run()
    return project


@pytest.mark.parametrize(
    "name", ["child", "grandchild", "longer", "together", "linked", "from-copy"]
)
def test_what_ancestors_and_members_trained_on_counts(family, name):
    assert family.scores(name)["test"]["overlap"] == {"value": 100, "count": 40, "items": 40}


def test_unknown_ancestors_make_it_a_lower_bound(family):
    assert family.scores("from-elsewhere")["test"]["overlap"]["is_lower_bound"]
    assert re.search(r"from-elsewhere .*≥0\.0%", family.output)
    assert r"$\geq$0.0\%" in family.command("compare", "base", "from-elsewhere", "--format=latex")


def test_a_family_on_one_corpus_is_scored_as_ever(family):
    [job] = (job for job in family.jobs("score") if job.spec().label == "score honest test")
    assert job.spec().inputs.keys() == {"parsed", "decoded", "parsed.train"}
    assert job.spec().settings.keys() == {"family", "sections"}
    assert "verlap" not in family.command("compare", "base", "honest")


@pytest.mark.parametrize("form", ["terminal", "markdown", "latex"])
@pytest.mark.parametrize("more", [[], ["--split=dev,test"], ["--by=length:4"]])
def test_it_stands_in_every_table(family, form, more):
    printed = family.command("compare", "base", "child", f"--format={form}", *more)
    assert re.search(r"^\W*child .*100\.0\\?%|100\.0\\?% for child", printed, re.MULTILINE)
    assert "Overlap is the share" in printed


def test_it_stands_in_all_else_that_shows_a_score(family):
    assert [row["overlap"] for row in rows_of(family, "child").values()] == [100]
    for more in ([], ["--by=length:4"]):
        table = family.command("compare", "base", "child", "--format=tsv", *more).splitlines()
        found = {(row["system"], row["overlap"]) for row in csv.DictReader(table, delimiter="\t")}
        assert found == {("base", "0"), ("child", "100")}
    family.command("diff", "base", "child")
    assert "100.0% of the items of `test` are in the training data of `child`" in family.notices
    assert re.search(r"^ *child +\S*test .*100\.0%", family.output, re.MULTILINE)
    report = family.read("results/report.html")
    row = report.partition('<span class="name">child</span>')[2].partition("</tr>")[0]
    assert 'data-heading="Overlap">100.0%' in row


def test_purged_training_data_still_counts(tmp_path):
    experiments = {"parent": trained(corpus="leaky"), "child": trained(init_from="parent")}
    project = pretend_project(tmp_path, experiments)
    project.config["corpora"]["leaky"]["splits"]["train"] = [
        project.config["corpora"]["clean"]["splits"][name] for name in ("train", "test")
    ]
    project.run()
    [parse] = (job for job in project.jobs("parse") if job.spec().label == "parse leaky.train")
    shutil.rmtree(parse.out)
    experiments["child"]["score"] = {"lowercase": True}
    assert project.run() == ["score", "score"]
    assert project.scores("child")["test"]["overlap"]["value"] == 100


def digits(folder, leaked):
    """Train has each word of test in another recording, and `leaked` of its very recordings."""
    noise = np.random.default_rng(0)
    others = [spoken(word) + noise.normal(0, 0.01, len(spoken(word))) for word in WORDS]
    sounds = [*others, *map(spoken, WORDS[:leaked])]
    splits = {
        "train": write_manifest(folder, "train", WORDS + WORDS[:leaked], sounds),
        "test": write_manifest(folder, "test", WORDS),
    }
    project = Project(folder, {"tracking": {"enabled": False}})
    project.config["corpora"] = {"digits": {"format": "audio-manifest", "splits": splits}}
    given = {"test": write_lines(project, "out", WORDS)}
    project.config["experiments"] = {"base": {"corpus": "digits", "outputs": given}}
    return project


@pytest.mark.parametrize("leaked", [0, 3])
def test_speech_leaks_by_its_sound_and_not_by_its_words(tmp_path, leaked):
    project = digits(tmp_path, leaked)
    if leaked:  # The same samples in another kind of file.
        wav = tmp_path / "data/audio/train-4.wav"
        samples = soundfile.read(wav, dtype="int16")[0]
        wav.write_bytes(audio_file(samples, format="FLAC"))
    project.run()
    overlap = project.scores()["test"]["overlap"]
    assert overlap == {"value": 25 * leaked, "count": leaked, "items": 4, "transcripts": 4}
    assert ("overlap" in project.command("compare")) == bool(leaked)
    warnings = json.loads(project.command("data", "digits", "--format=json"))["warnings"]
    assert any("also occur in train" in each for each in warnings) == bool(leaked)


def test_purged_sound_is_not_taken_for_no_leak(tmp_path):
    project = digits(tmp_path, 3)
    project.run()
    [parse] = (job for job in project.jobs("parse") if job.spec().label.endswith("train"))
    shutil.rmtree(parse.out)
    assert project.run(force=["score"]) == ["score"]
    assert project.scores()["test"]["overlap"]["is_lower_bound"]


@pytest.mark.parametrize(("leaked", "redone"), [(1, ["score"]), (4, [])])
def test_an_old_count_of_transcripts_is_redone_if_it_was_wrong(tmp_path, leaked, redone):
    project = digits(tmp_path, leaked)
    with pytest.MonkeyPatch.context() as patch:
        old = {"value": 100, "count": 4, "items": 4}
        patch.setattr("seqmill.data.corpora.overlap.measure_overlap", lambda *given: old)
        project.run()
    [score] = project.jobs("score")
    write_record(score.path, replace(score.record(), corrections=1))
    assert project.run() == redone
    assert project.scores()["test"]["overlap"]["count"] == leaked
