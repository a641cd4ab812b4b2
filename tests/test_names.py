"""Ids and names are the text that was typed, and match in any form that has one reading."""

from collections import Counter

import pytest

from seqmill.data.classes import Classes, ClassesJob, count_classes
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.engine.plan.config.corpora import check_corpus
from seqmill.engine.plan.config.source import read_config
from seqmill.errors import UserError
from seqmill.names import meant_by
from tests.sounds import audio_file, tone


@pytest.fixture
def config(tmp_path):
    def read(text):
        (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
        return read_config(tmp_path / "config.yaml")

    return read


@pytest.mark.parametrize(
    ("name", "known", "meant"),
    [
        ("019", ["19", "019"], "019"),
        ("007", ["7", "70"], "7"),
        ("19", ["19.0", "190"], "19.0"),
        ("7", ["007", "07"], None),
        ("1.10", ["1.1"], None),
        ("Very Good", ["very_good", "good"], "very_good"),
        ("cafe\u0301", ["Café", "cafe"], "Café"),
        ("１", ["1", "-1"], "1"),
        ("--", ["-", "_"], None),
    ],
)
def test_a_name_matches_where_it_has_one_reading(name, known, meant):
    assert meant_by(name, known) == meant


def test_speakers_are_chosen_by_the_ids_as_typed(config, tmp_path):
    (tmp_path / "a.wav").write_bytes(audio_file(tone(440, 0.1)))
    speakers = ["007", "7", "019", "19", "19_198", "1.10", "1.1", "1e3", "120"]
    rows = "".join(f"a.wav,one,{speaker}\n" for speaker in speakers)
    (tmp_path / "a.csv").write_text(f"audio,text,speaker\n{rows}", encoding="utf-8")
    part = f"{{file: '{tmp_path}/a.csv', speakers: [007, 019, 19_198, 1.10, 1e3, 120]}}"
    corpus = check_corpus("c", config(f"format: audio-table\nsplits: {{test: {part}}}"))
    [(_, part)] = corpus.splits["test"].parts
    chosen = [utterance.speaker for utterance in part.read(Counter())]
    assert chosen == ["007", "019", "19_198", "1.10", "1e3", "120"]


def test_only_names_stay_as_typed(config):
    assert config(
        "epochs: &n 010\nexclude_speakers: [*n]\nclasses: [1_1, 2]\nlabel_column: 2\nfolder: 01\n"
        "pretrained: {hf: a/b, revision: 1234e56}\nrevision: 01\nparams: {file: 01}"
    ) == {
        **{"epochs": 10, "exclude_speakers": ["010"], "classes": ["1_1", 2], "label_column": 2},
        **{"folder": "01", "pretrained": {"hf": "a/b", "revision": "1234e56"}},
        **{"revision": 1, "params": {"file": 1}},
    }


def classes_of(folder, labels, **keys):
    trees = [Tree.of_sentence("a", label, "") for label in labels]
    count_classes(ClassesJob(**keys), {"parsed.train": trees}, folder)
    return Classes(folder)


def test_a_label_means_its_class_in_any_form(tmp_path):
    classes = classes_of(tmp_path, ["Bad", "TRUE", "true"], classes=["bad", True])
    assert classes.counts["root"] == [1, 2]
    trees = [Tree.of_sentence("a b", label, "") for label in ("BAD", "other", None)]
    assert [tree.labels[-1] for tree in classes.respelled(trees)] == ["bad", "other", None]


def test_two_forms_of_a_training_label_are_two_classes_only_on_request(tmp_path):
    with pytest.raises(UserError, match=r"labels `a` and `A`.*`classes`"):
        classes_of(tmp_path, ["a", "A"])
    assert classes_of(tmp_path, ["a", "A", "A"], classes=["a", "A"]).counts["root"] == [1, 2]
