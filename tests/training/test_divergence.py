"""A diverged training fails, and a healthy one does not."""

import json
from dataclasses import replace

import pytest
import torch

from seqmill.engine.store.old_formats.corrections.models import divergence_behind
from seqmill.engine.store.record import write_record
from seqmill.errors import UserError
from seqmill.files.atomic import read_json, write_json
from tests.store.test_corrections import stored
from tests.training.toy import toy_trainer, trained

WILD = {"learning_rate": 1000, "warmup": 0, "decay": "none"}


def test_a_loss_that_explodes_stops_the_training_and_again_when_it_is_repeated(tmp_path):
    for _ in range(2):
        trainer = toy_trainer(tmp_path, epochs=9, **WILD)
        with pytest.raises(UserError, match=r"after epoch 1 \(update \d+\).* risen from 2\.\d+ to"):
            trainer.run(tmp_path / "out")
        assert len(trainer.state.epochs) == 1
    trained(tmp_path, epochs=9, may_diverge=True, **WILD)
    summary = read_json(tmp_path / "out/training.json")
    assert len(summary["epochs"]) == 9 and "had risen" in summary["diverged"]


@pytest.mark.parametrize(
    ("settings", "factor", "message"),
    [
        ({"max_updates": 1, **WILD}, lambda *_: None, r"\(update 1\), the dev loss had risen"),
        (
            {"max_updates": 15},
            lambda state, training: training and state.updates and torch.nan,
            "14 of 15 updates",
        ),
        (
            {"epochs": 30},
            lambda state, training: training and state.updates % 3 == 0 and torch.inf,
            r"in 3\d of \d+ updates",
        ),
        (
            {"epochs": 9},
            lambda state, training: not training and state.updates and torch.nan,
            "epoch 1 .* dev loss was nan",
        ),
        (
            {"epochs": 3},
            lambda _, training: not training and torch.inf,
            "epoch 1 .* dev loss was inf",
        ),
        (
            {"epochs": 4},
            lambda state, _: len(state.epochs) >= 2 and 100,
            "after epoch 3 .* had risen",
        ),
    ],
    ids=["one update", "most skipped", "many skipped", "dev nan", "dev never finite", "late"],
)
def test_each_kind_of_divergence_is_named(tmp_path, settings, factor, message):
    trainer = toy_trainer(tmp_path, **settings)
    trainer.model.trouble = lambda model, _: factor(trainer.state, model.training)
    with pytest.raises(UserError, match=f"diverged: .*{message}"):
        trainer.run(tmp_path / "out")


@pytest.mark.parametrize(
    ("settings", "factor"),
    [
        ({}, lambda state, training: training and 10 ** (state.updates % 7 - 3)),
        ({}, lambda *_: 1e6),
        ({}, lambda *_: -1),
        ({"max_updates": 1}, lambda *_: None),
        ({}, lambda state, _: not state.updates and 1e-4),
        ({}, lambda state, training: not training and state.epochs and 1000),
        ({}, lambda state, _: len(state.epochs) == 1 and 20),
        ({}, lambda state, training: not training and len(state.epochs) == 1 and torch.nan),
        ({"max_updates": 15}, lambda state, training: training and state.updates < 4 and torch.inf),
        ({"select_by": "accuracy"}, lambda _, training: not training and torch.inf),
    ],
    ids=[
        *("noisy", "large", "negative", "one update", "starts near 0", "overfits", "recovers"),
        *("one dev nan", "finds its loss scale", "selected by another score"),
    ],
)
def test_a_healthy_training_raises_no_alarm(tmp_path, settings, factor):
    trainer = toy_trainer(tmp_path, epochs=3, **settings)
    trainer.model.trouble = lambda model, _: factor(trainer.state, model.training)
    trainer.run(tmp_path / "out")
    assert read_json(tmp_path / "out/training.json").get("diverged") is None


@pytest.mark.parametrize(
    ("dev", "train", "skipped", "is_diverged"),
    [
        ([1.3e7, 2e7], [5, 1e7], 0, True),
        ([3, 2e7], [5, 1e7], 0, True),
        ([3, float("nan")], [5, 3], 0, True),
        ([5, 5], [5], 14, True),
        ([3, 2e4], [5, 0.1], 0, False),
        ([4000, 5000], [9000, 3000], 1, False),
        ([3, 4], [0.001, 2], 0, False),
    ],
)
def test_a_training_without_a_verdict_is_judged_by_its_curves(
    tmp_path, dev, train, skipped, is_diverged
):
    epochs = [{"dev": {"loss": loss}} for loss in dev]
    summary = {"updates": 15, "skipped": skipped, "kept_epochs": [1], "epochs": epochs}
    curve = "".join("\n" + json.dumps({"values": {"train/loss": loss}}) for loss in train)
    files = {"training.json": json.dumps(summary), "metrics.jsonl": curve}
    training, _ = stored(tmp_path, "train", {}, files)
    model, package = stored(tmp_path, "package", {}, {}, weights=training)
    _, ensemble = stored(tmp_path, "package", {}, {}, **{"model:0": model})
    _, epoch = stored(tmp_path, "package", {}, {}, **{"model:0": model, "training:0": training})
    assert bool(divergence_behind(package)) == bool(divergence_behind(ensemble)) == is_diverged
    assert divergence_behind(epoch) is None


def test_a_stored_training_that_diverged_is_kept_and_ranked_only_on_request(project, monkeypatch):
    project.base["train"] = {"epochs": 1, "max_updates": 2, **WILD}
    project.base["decode"] = {"beam": 1}
    with monkeypatch.context() as as_released:  # Release 0.2.0 judged no training.
        as_released.setattr("seqmill.training.trainer.divergence", lambda *_: None)
        as_released.setattr("seqmill.engine.steps.decode.divergence_behind", lambda _: None)

        as_released.setattr(
            "seqmill.training.result.write_json",
            lambda path, summary: write_json(
                path, {k: v for k, v in summary.items() if k != "diverged"}
            ),
        )
        project.run()
    for job in project.jobs():
        write_record(job.path, replace(job.record(), corrections=1))
    weights, before = project.weights(), project.computations()

    def fails():
        with pytest.raises(UserError, match=r"diverged: its dev loss was .* after epoch 1"):
            project.run()
        assert not (project.results / "experiments/base/scores.json").exists()
        assert project.weights() == weights

    fails()
    assert project.computations() == before
    project.base["train"]["may_diverge"] = True
    assert "train" not in project.run() and project.scores()
    del project.base["train"]["may_diverge"]
    fails()
