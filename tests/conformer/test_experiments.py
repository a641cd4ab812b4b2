"""Conformer experiments as a user runs them: other decoders, their tuning, and model selection."""

import copy

import numpy as np
import pytest

import seqmill
from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError
from seqmill.files.atomic import read_json
from tests.conformer.test_own_encoder import replaced_by
from tests.project import Project
from tests.sounds import spoken, write_manifest
from tests.tiny import tiny_config

DECODERS = ("attention", "transducer", "ctc", "lf-mmi")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Its train and dev also hold an empty transcript, and audio of 2 ms with and without text."""
    folder = tmp_path_factory.mktemp("conformer")
    project = Project(folder, tiny_config(folder, "conformer"))
    odd = write_manifest(folder, "odd", ["", "ab", ""], [spoken("   "), *np.zeros((2, 16))])
    splits = project.config["corpora"]["tiny"]["splits"]
    splits |= {name: [part, odd] for name, part in splits.items()}
    project.base["train"] |= {"epochs": 2, "keep": "average_best", "average": 2}
    project.base["train"] |= {"dropout_schedule": "encoder*=0,0.2,0", "save_epochs": "all"}
    project.base["tuning"]["utterances"] = 3
    project.run()
    return project


@pytest.fixture
def project(original, tmp_path):
    return original.copy_to(tmp_path / "project")


def tuned_for(project, name):
    folder = seqmill.load(project.results / "experiments" / name / "model").folder
    return read_json(folder.assets["tuning"] / "tuned.json")["decoder"]


def planned(project, **experiments):
    config = copy.deepcopy(project.config)
    config["experiments"] |= experiments
    with project.entered():
        return Plan(config, project.results).pipelines


def test_another_decoder_is_tuned_and_retrains_nothing(project):
    assert tuned_for(project, "base") == "joint"
    for name in DECODERS:
        project.config["experiments"][name] = {"extends": "base", "decode": {"decoder": name}}
    assert project.run() == sorted(["prepare", "package", "decode", "score"] * len(DECODERS))
    for name in DECODERS:
        assert tuned_for(project, name) == name and project.weights(name) == project.weights()
        assert project.scores(name)["dev"]["wer"]["length"] == 16
    project.config["experiments"]["ctc"]["decode"] |= {"alpha": 1, "beta": 1}
    assert set(project.run()) <= {"decode", "score"}


def test_models_are_tuned_for_the_decoder_that_their_experiment_chooses(project):
    folder, other = "results/experiments/base/model", {"decode": {"decoder": "transducer"}}
    project.config["experiments"] |= {
        "pair": {"models": ["base@1", "base@2"]},
        "of-base": {"models": ["base"], **other},
        "of-pair": {"models": ["pair"], **other},
        "of-folder": {"models": [folder], "corpus": "tiny", **other},
    }
    assert "train" not in project.run()
    names = ("pair", "of-base", "of-pair", "of-folder")
    assert [tuned_for(project, name) for name in names] == ["joint", *["transducer"] * 3]

    pair = {"models": ["results/experiments/pair/model"], "corpus": "tiny"}
    project.config["experiments"] |= {"same": pair, "other": pair | other}
    project.run()
    assert [tuned_for(project, name) for name in ("same", "other")] == ["joint", "transducer"]
    again = planned(project, one={"models": ["base"]}, two={"models": ["pair"]})
    assert again["one"].model is again["base"].model and again["two"].model is again["pair"].model


def test_predict_never_uses_the_weights_of_another_decoder(original):
    model = seqmill.load(original.results / "experiments/base/model")
    audio = [original.folder / "data/audio/dev-0.wav"]
    with pytest.raises(UserError, match=r"not tuned for the decoder `ctc`. Set `alpha` and `beta`"):
        model.predict(audio, decoder="ctc")
    with pytest.raises(UserError, match="`ctc_weight` has no effect, as the decoder is `ctc`"):
        model.predict(audio, decoder="ctc", beam=1, ctc_weight=0.5)
    assert model.search({"decoder": "ctc", "alpha": 3, "beta": 4}).weights == {
        "alpha": 3,
        "beta": 4,
    }


@pytest.mark.parametrize(
    "decoders, train, decode, reads_language_model",
    [
        ({}, {}, {"beam": 1}, False),
        ({}, {"select_decode": {"decoder": "ctc"}}, {"decoder": "ctc", "beam": 1}, False),
        (dict.fromkeys(["ctc", "attention", "transducer"]), {}, {"lm_weight": 1}, True),
    ],
)
def test_epochs_are_chosen_by_a_quick_search(
    original, decoders, train, decode, reads_language_model
):
    chosen = {"extends": "base", "model": {"decoders": decoders}}
    chosen["train"] = train | {"select_by": "wer"}
    other = {"extends": "chosen", "language_model": {"order": 2}}
    pipelines = planned(original, chosen=chosen, other=other)
    variant = pipelines["chosen"].variant
    section = variant.family.with_selection_decode(variant.settings).decode
    assert section.model_dump(exclude_defaults=True) == decode
    assert (pipelines["other"].weights != pipelines["chosen"].weights) == reads_language_model


def test_an_own_encoder_trains_with_lf_mmi_alone_and_is_chosen_by_its_errors(project):
    project.base["model"] |= replaced_by("Encoder") | {"decoders": {"lf-mmi": 1}}
    project.base["train"] = {"epochs": 3, "max_seqs": 6, "learning_rate": 0.03, "select_by": "wer"}
    project.run()
    assert project.scores()["dev"]["wer"]["value"] < 50
    with pytest.raises(UserError, match="has no `ctc`"):
        project.command("align", "base", "data/audio/dev-0.wav", "data/dev.jsonl")
    assert b"encoder.lstm" in project.weights() and b"encoder.layers" not in project.weights()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"model": {"decoders": {"ctc": None}}, "decode": {"decoder": "joint"}}, "needs `ctc`"),
        ({"train": {"select_by": "wer", "select_decode": {"decoder": "greedy"}}}, "decoder"),
        ({"decode": {"lm_weight": 1}}, "no effect with the decoder `joint`"),
        ({"language_model": False}, "needs a `language_model`"),
        ({"train": {"dropout_schedule": "lstm*=0,0.1"}}, "lstm"),
    ],
)
def test_settings_that_do_not_fit_are_refused_by_planning(original, change, message):
    with pytest.raises(UserError, match=message):
        planned(original, other={"extends": "base", **change})
