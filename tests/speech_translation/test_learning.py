"""Speech translation on a toy task, directly and as a cascade."""

import json
from itertools import permutations

import pytest
import soundfile

import seqmill
from seqmill.errors import UserError
from tests.project import Project
from tests.sounds import WORDS
from tests.speech_translation.tiny import translated, write_translated_speech
from tests.tiny import write_pairs

SENTENCES = list(map(" ".join, permutations(WORDS, 2)))
TRAIN, DEV, TEST = 4 * SENTENCES, SENTENCES[::-5], SENTENCES[::-2]  # Each has its own recordings.


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spoken")
    project = Project.create(folder, "conformer-translation")
    texts = {"train": TRAIN, "dev": DEV, "test": TEST}
    speech = {name: write_translated_speech(folder, name, each) for name, each in texts.items()}
    pairs = {
        name: write_pairs(folder, name, [(text, translated(text)) for text in texts[name]])
        for name in ("train", "dev")
    }
    project.config["corpora"] = {
        "calls": {"format": "audio-manifest", "splits": speech},
        "pairs": {"format": "parallel-text", "splits": pairs},
    }
    train = {"epochs": 24, "max_seqs": 8, "learning_rate": 0.004}
    model = project.base["model"] | {"dropout": 0}
    project.config["experiments"] = {
        "spoken": project.base
        | {"corpus": "calls", "bpe": {"size": 50}, "model": model, "train": train}
        | {"decode": {"beam": 2}},
        "recogniser": {
            **{key: project.base[key] for key in ("family", "features", "spec_augment")},
            **{"corpus": "calls", "language_model": False, "decode": {"beam": 1}},
            **{
                "model": model | {"decoders": {"ctc": 1}},
                "train": train | {"epochs": 14, "learning_rate": 0.01},
            },
        },
        "translator": {
            **{
                "family": "transformer",
                "corpus": "pairs",
                "bpe": {"size": 60},
                "train": train | {"epochs": 10},
            },
            "model": {"layers": 1, "width": 32, "heads": 2, "feed_forward": 32, "dropout": 0},
            "decode": {"beam": 2, "nbest": 2},
        },
        "cascaded": {"corpus": "calls", "cascade": ["recogniser", "translator"]},
    }
    project.run("spoken", "recogniser", "translator")
    project.steps_of_cascade = project.run("cascaded")
    return project


def lines(project, name):
    return project.read(f"results/experiments/{name}").splitlines()


def test_both_learn_and_compare_tests_them_in_one_table(project):
    chrf = {name: project.scores(name)["test"]["chrf"]["value"] for name in ("spoken", "cascaded")}
    print(chrf, lines(project, "spoken/test.hyp"), lines(project, "cascaded/test.hyp"))
    for name in chrf:
        # A hit has the reference's order, capital and full stop. Guessing gets one in ten.
        hits = sum(map(str.__eq__, lines(project, f"{name}/test.hyp"), map(translated, TEST)))
        assert hits >= len(TEST) / 2 and chrf[name] > 70
    options = ("--test", "items", "--metric", "chrf", "--format", "json")
    printed = project.command("compare", "spoken", "cascaded", *options)
    print(printed)
    [comparison] = json.loads(printed)["comparisons"]
    rows = {row["name"]: row for row in comparison["rows"]}
    assert rows["cascaded"]["difference"] == pytest.approx(chrf["cascaded"] - chrf["spoken"])
    assert 0 < rows["cascaded"]["p_value"] <= 1


def test_the_cascade_only_translates_what_the_recogniser_has_decoded(project):
    assert project.steps_of_cascade == sorted(
        2 * ["prepare", "encode", "decode", "prepare", "score"]
    )
    heard = lines(project, "recogniser/test.hyp")
    assert lines(project, "cascaded/test.transcripts") == heard
    translator = seqmill.load(project.results / "experiments/translator/model")
    assert lines(project, "cascaded/test.hyp") == translator.predict(heard)
    assert len(lines(project, "cascaded/test.nbest")) == 2 * len(TEST)
    assert project.run("cascaded") == []
    with pytest.raises(UserError, match="is a cascade, whose models are those of `recogniser` and"):
        project.command("predict", "cascaded", "data/audio/test-0.wav")


def test_the_model_translates_files_and_writes_subtitles(project):
    path, first = project.folder / "data/audio/test-0.wav", lines(project, "spoken/test.hyp")[0]
    assert seqmill.load(project.results / "experiments/spoken/model").predict([path]) == [first]
    assert project.command("predict", "spoken", path) == first + "\n"
    subtitle = f"1\n00:00:00,000 --> 00:00:{soundfile.info(path).duration:06.3f}\n{first}\n\n"
    printed = project.command("predict", "spoken", path, "--format=srt")
    assert printed.replace(",", ".") == subtitle.replace(",", ".")
    with pytest.raises(UserError, match="the words of a translation have no times"):
        project.command("predict", "spoken", path, "--format=ctm")


def test_the_report_and_diff_show_the_translation_as_the_reference(project):
    project.write("worse.txt", "Nichts.\n" * len(TEST))
    printed = project.command("diff", "cascaded", "worse.txt", "--top", len(TEST))
    assert all(translated(text) in printed and text in printed for text in TEST)
    report = project.read("results/report.html")
    assert all(f'"translation":"{translated(text)}"' in report for text in TEST)
