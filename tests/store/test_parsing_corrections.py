"""Corpora that release 0.2.0 misread are parsed again, and no others."""

import gzip
import json
from dataclasses import replace

import pytest
from msgspec.structs import astuple

from seqmill.data.corpora.labelled.tree import Tree
from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import Job, JobSpec
from seqmill.engine.store.old_formats.corrections import possible_fault
from seqmill.engine.store.record import Record, write_record
from seqmill.families.huggingface import PretrainedClassesFamily
from tests.corpora.samples import parquet
from tests.project import Project

OLD = Record("digest", {}, {}, {}, "attempt", None, 1.0, corrections=1)
PAIRS = "a b\tx\nc\ty\n"
FILE = {"$file": "raw"}
NESTED = {"source": "a", "user": {"target": "b"}}


@pytest.fixture
def stored(tmp_path):
    def store(step, settings, out, raw="", **inputs):
        (tmp_path / "raw").write_bytes(raw if isinstance(raw, bytes) else raw.encode())
        job = Job(step, {}, settings, inputs)
        folder = JobFolder.at(tmp_path, job.address)
        spec = replace(JobSpec.of(job, {}), files={"raw": {"path": str(tmp_path / "raw")}})
        folder.place(spec, "test")
        folder.out.mkdir()
        for name, content in out.items():
            (folder.out / name).write_text(json.dumps(content) + "\n", encoding="utf-8")
        return job, folder

    return store


def parsed(stored, name, raw, keys=None, words=("a",), label="1", read=2, **summary):
    settings = {"parts": [{"format": name, "settings": {"file": FILE, **(keys or {})}}]}
    summary = {"parts": [{"read": read}], "skipped": {}, **summary}
    out = {"summary.json": summary, "items.jsonl": [words, [1], [label]]}
    return stored("parse", settings, out, raw)


def assert_fault(folder, fault):
    found = possible_fault(folder, OLD)
    assert fault in (found or "") if fault else found is None


@pytest.mark.parametrize(
    ("name", "raw", "more", "fault"),
    [
        ("tsv", PAIRS, {}, None),
        ("tsv", "source\ttarget\n" + PAIRS + "Total\tGesamt\n", {}, None),
        ("tsv", "Phrases\t\n" + PAIRS, {}, "title"),
        ("tsv", "Phrases\t\n" + PAIRS, {"keys": {"header": False}}, None),
        ("tsv", "target\tsource\n" + PAIRS, {}, "header"),
        ("tsv", "source\ttarget\n---\t---\n" + PAIRS, {}, "rule"),
        ("tsv", PAIRS, {"warnings": ["a side holds only numbers, as ids would: column 1"]}, "ids"),
        ("tsv", gzip.compress(b"a\t1\nb\t2\nTotal\t3\n\t\n"), {}, "totals"),
        ("parallel-table", "A title\nsource,target\na,b\n", {}, None),
        ("parallel-table", json.dumps(NESTED), {}, "nested"),
        ("parallel-table", parquet([NESTED]), {}, "nested"),
        ("parallel-table", parquet([NESTED]), {"keys": {"target_column": "user.target"}}, None),
        ("parallel-table", json.dumps({"row": {"source": "a", "target": "b"}}), {}, None),
        ("labelled-sentences", "text,label\nso good,1\n", {"words": ["so", "good"]}, None),
        ("labelled-sentences", "text,label\nok:),1\n", {"words": ["ok", ":", ")"]}, "written"),
        ("labelled-sentences", "text,label\n好看,1\n", {"words": ["好", "看"]}, "written"),
        ("trees", "(1 .)", {"words": ["."]}, None),
        ("conversations", '["a"]\n["b"]\n', {}, None),
        ("conversations", '{"messages": []}', {"read": 1}, "one conversation"),
        ("wmt-sgml", "<seg>e&#x1E;mail</seg>", {}, "control character"),
        ("wmt-sgml", "<seg>caf&#233; &#39; &#x1E9E;</seg>", {}, None),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_an_old_split_is_judged_by_its_data(stored, name, raw, more, fault):
    assert_fault(parsed(stored, name, raw, **more)[1], fault)


@pytest.mark.parametrize(("name", "fault"), [("RC_2015-01.zst", "dump"), ("sums.txt", None)])
def test_an_old_reading_of_reddit_is_judged_by_what_it_skipped(stored, name, fault):
    _, folder = parsed(stored, "reddit", "", skipped={"file without comments": 1})
    folder.log.write_text(f"a file is skipped: /dumps/{name} holds no comment", encoding="utf-8")
    assert_fault(folder, fault)


@pytest.mark.parametrize("step", ["encode", "score"])
@pytest.mark.parametrize(("label", "fault"), [("Good", "form"), ("good", None), ("fair", None)])
def test_old_labels_are_judged_by_the_classes(stored, step, label, fault):
    classes, _ = stored("prepare", {}, {"classes.json": {"names": ["bad", "good"]}})
    split, _ = parsed(stored, "trees", "", label=label)
    assert_fault(stored(step, {}, {}, parsed=split, **{"asset:classes": classes})[1], fault)


@pytest.mark.parametrize(
    ("raw", "fault"), [("NEW YORK\tN UW\n", "phrase"), ("NEW\tN UW\nA  AH\nA 0.5\tEY\n", None)]
)
def test_an_old_lexicon_is_judged_by_its_phrases(stored, raw, fault):
    assert_fault(stored("prepare", {"settings": {"units": {"lexicon": FILE}}}, {}, raw)[1], fault)


@pytest.mark.parametrize("select_by", ["root_accuracy", "exact"])
def test_keeping_the_text_retrains_no_tree_lstm(tmp_path, monkeypatch, select_by):
    splits = {name: {"file": f"{name}.csv"} for name in ("train", "dev")}
    experiment = {
        **{"family": "tree-lstm", "corpus": "c", "model": {"width": 4}},
        **{"train": {"epochs": 1, "select_by": select_by}, "score": {"metrics": ["mine:exact"]}},
    }
    config = {"corpora": {"c": {"format": "labelled-sentences", "splits": splits}}}
    project = Project(
        tmp_path, config | {"experiments": {"e": experiment}, "tracking": {"enabled": False}}
    )
    project.write("train.csv", "text,label\nGood!,1\nBad :(,0\n")
    project.write("dev.csv", "text,label\nFine.,1\n")
    project.write("mine.py", "def exact(outputs, items):\n    return [1.0 for _ in outputs]\n")
    with monkeypatch.context() as patch:
        keeping = Tree.of_sentences
        patch.setattr(Tree, "of_sentences", lambda *given: Tree(*astuple(keeping(*given))[:3]))
        assert "train" in project.run()
    for parse in project.jobs("parse"):
        write_record(parse.path, replace(parse.record(), corrections=1))

    redone = project.run()
    assert "parse" in redone and "train" not in redone
    assert any(
        "Bad :(" in (p.out / "items.jsonl").read_text("utf-8") for p in project.jobs("parse")
    )
    assert project.run() == []


def test_a_dev_split_that_a_training_decodes_is_redone_only_for_a_pretrained_model(stored):
    job, folder = parsed(stored, "labelled-sentences", "text,label\nhi!,1\n", words=("hi", "!"))
    stored("train", {"family": "tree-lstm"}, {}, "", **{"parsed.dev": job})
    assert_fault(folder, None)
    stored("encode", {"family": PretrainedClassesFamily.name}, {}, parsed=job)
    assert "as it was written" in possible_fault(folder, replace(OLD, attempt="not cached"))
