"""Scores that release 0.2.0 may have got wrong are computed again, and no others."""

import json
from dataclasses import replace

import pytest

from seqmill.engine.store.old_formats.corrections import suspected_fault
from seqmill.engine.store.record import read_record, write_record
from tests.project import Project
from tests.store.test_corrections import OLD, stored

OF_RELEASE = replace(OLD, corrections=1)
BLEU = {"bleu": {"value": 1, "signature": "tok:13a"}}
WER = {"wer": {}, "cer": {}}
STRIP, DROP = {"strip_punctuation": True}, {"drop_words": ["[noise]"]}
BASIC = {"normalizer": "whisper-basic"}
THAI, CHINESE = "วันนี้อากาศดี", "我们在河边散步"


@pytest.mark.parametrize(
    ("scores", "sections", "said", "heard", "fault"),
    [
        (BLEU, {}, "Über die Brücke geht’s.", "Über", None),
        (BLEU, {}, THAI, THAI, "by spaces"),
        (BLEU, {}, "วันนี้ อากาศ ดี มาก", "วันนี้ อากาศ ดี", None),
        (BLEU, {"score": {"language": "yue"}}, CHINESE, CHINESE, "by spaces"),
        (BLEU, {"score": {"language": "en"}}, CHINESE, CHINESE, None),
        ({"bleu": {"value": 1, "signature": "tok:zh"}}, {}, CHINESE, CHINESE, None),
        (BLEU, {}, "Haus", "Haus", "four words"),
        (BLEU, {}, "ein Café am See", "ein Cafe\u0301", "encodings"),
        (WER, {}, "It is spät.", "it is, 1", "digits"),
        (WER, {}, "It is spät.", "it is,", None),
        (WER, {}, "YES NO", "Yes", "one case"),
        (WER, {}, "yes no", "yes,", "punctuation"),
        (WER, {}, "it’s", "it's", "typography"),
        (WER, {"score": BASIC}, "yes", "no", None),
        (WER, {"score": BASIC}, "मेरा", "मेरी", "vowel signs"),
        (WER, {"text": STRIP, "score": BASIC}, "yes", "no", "spoil"),
        (WER, {"text": STRIP, "score": DROP}, "yes", "no", "brackets"),
        (WER, {"score": {"case": "lower"}}, "ışık", "ışık", "Turkish"),
        (WER, {"score": DROP}, "yes [noise]", "yes", None),
        (WER, {"score": DROP}, "yes [noise].", "yes", "touches"),
        ({"cer": {}, "wer": {}}, {}, CHINESE, CHINESE, "by spaces"),
        ({"distinct_1": {}}, {}, "", CHINESE, "by spaces"),
        ({"root_accuracy": {}}, {}, "", "Good", "class"),
        ({"root_accuracy": {}}, {}, "", "good", None),
    ],
)
def test_an_old_score_is_judged_by_its_text(tmp_path, scores, sections, said, heard, fault):
    parsed, _ = stored(tmp_path, "parse", {}, {"items.jsonl": json.dumps(["", said]) + "\n"})
    decoded, _ = stored(tmp_path, "decode", {}, {"hyp": f"{heard}\n"})
    files = {
        "scores.json": json.dumps(scores),
        "aligned.txt": f"u\nREF: {said}\nHYP: {heard} ***\n",
        "confusions.tsv": "nodes\treference\tbad\tgood\n",
    }
    _, folder = stored(
        tmp_path, "score", {"sections": sections}, files, parsed=parsed, decoded=decoded
    )
    found = suspected_fault(folder, OF_RELEASE)
    assert fault in found if fault else found is None


@pytest.mark.parametrize(
    ("step", "text", "is_suspect"),
    [
        ("encode", "Ինչո՞ւ", True),
        ("encode", "it’s [noise] late.", False),
        ("decode", CHINESE, True),
        ("decode", "散步", False),
    ],
)
def test_old_transcripts_and_word_times_are_too(tmp_path, step, text, is_suspect):
    parsed, _ = stored(tmp_path, "parse", {}, {"items.jsonl": json.dumps(["", text]) + "\n"})
    settings = {"family": "deepspeech2", "sections": {"text": STRIP | DROP}}
    _, folder = stored(tmp_path, step, settings, {"ctm": f"r 1 0 1 {text}\n"}, parsed=parsed)
    assert bool(suspected_fault(folder, OF_RELEASE)) == is_suspect


def test_only_the_wrong_score_is_planned_and_its_new_value_stays(tmp_path):
    project = Project(tmp_path, {"corpora": {}, "experiments": {}, "tracking": {"enabled": False}})
    for name, text in (("thai", THAI), ("german", "Heute ist das Wetter gut.")):
        project.write(name, f"{text}\n")
        splits = {"test": {"source": "german", "target": name}}
        project.config["corpora"][name] = {"format": "parallel-text", "splits": splits}
        experiment = {"family": "transformer", "corpus": name, "outputs": {"test": name}}
        project.config["experiments"][name] = experiment
    project.run()
    for job in project.jobs():
        write_record(job.path, replace(read_record(job.path), corrections=1, release="0.2.0"))
    status = project.command("status")
    assert status.count("may have got it wrong") == 1 and "without them" in status
    assert project.run() == ["score"] and project.run() == []
    assert project.scores("thai")["test"]["bleu"]["value"] == pytest.approx(100)
