"""Ranking epochs by a measured score, and saving chosen epochs."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from seqmill import extend
from seqmill.engine.plan.plan import Plan
from seqmill.errors import Interrupted, UserError
from seqmill.families.transformer import TransformerFamily
from seqmill.files.atomic import read_json
from seqmill.scoring.own_metrics import OwnMetric
from seqmill.search.search import Search
from seqmill.training.metrics import read_metrics
from seqmill.training.result import write_epoch_weights
from seqmill.training.stopping import StopRequest
from tests.project import run_in_process
from tests.tiny import tiny_config
from tests.training.toy import result, toy_trainer, trained

DROPPING = {"model": {"dropout": 0.2}, "epochs": 3}


def noisy_score(model, pause):
    torch.rand(5)  # As a search that draws from the global generator would.
    return model.output.weight.norm().item()


def test_measuring_changes_no_update_and_no_resume(tmp_path):
    trained(tmp_path / "plain", keep="last", **DROPPING)
    settings = {"keep": "last", "select_by": "norm", "measure": noisy_score, **DROPPING}
    straight = trained(tmp_path / "measured", **settings)
    for updates in (3, straight.state.epochs[1]["updates"]):
        trainer = toy_trainer(tmp_path / "stopped", **settings)
        with pytest.raises(Interrupted):
            trainer.run(tmp_path / "stopped/out", lambda: trainer.state.updates >= updates)  # noqa: B023
    assert trained(tmp_path / "stopped", **settings).state.epochs == straight.state.epochs
    assert (
        result(tmp_path / "plain") == result(tmp_path / "measured") == result(tmp_path / "stopped")
    )


def test_the_measured_score_serves_keep_patience_newbob_and_the_curve(tmp_path):
    scores = iter([5.0, 2.0, 3.0, 4.0, 1.0])
    newbob = {"decay": "newbob", "newbob": {"num_epochs": 1}}
    trained(
        tmp_path, epochs=5, patience=2, select_by="ter", measure=lambda *_: next(scores), **newbob
    )
    training = read_json(tmp_path / "out/training.json")
    assert training["kept_epochs"] == [2]
    assert [epoch["rate"] for epoch in training["epochs"]] == [0.02, 0.02, 0.02, 0.01]
    points = read_metrics(tmp_path / "out/metrics.jsonl")
    assert [point.value for point in points if point.key == "dev/ter"] == [5, 2, 3, 4]


def test_a_saved_epoch_is_the_model_of_a_training_that_ended_there(tmp_path):
    constant = {"decay": "none", "warmup": 0, "keep": "last"}
    trained(tmp_path / "short", epochs=2, **constant)
    trained(tmp_path / "long", epochs=4, save_epochs=[2], **constant)
    write_epoch_weights(tmp_path / "long/out", 2, tmp_path / "second")
    expected = load_file(tmp_path / "short/out/model.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "second"), expected, rtol=0, atol=0)
    for epoch, message in ((3, "without saving epoch 3.*-R train"), (5, "ended after epoch 4")):
        with pytest.raises(UserError, match=message):
            write_epoch_weights(tmp_path / "long/out", epoch, tmp_path / "other")


def test_a_familys_declaration_gives_the_direction():
    class Mine(extend.Family):
        statistics = ("loss", "f1", "macro_f1", "perplexity", "hits", "recall")
        lower_is_better, higher_is_better = ("recall", "edits"), ("hits",)

    names = [*Mine.statistics, "edits", "bleu", "reward"]
    assert list(filter(Mine().is_lower_better, names)) == ["loss", "perplexity", "recall", "edits"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("too_few", "1 value for 3 items"),
        ("one_number", "must return a list"),
        ("two_each", "2 numbers for each item"),
        ("not_a_number", "no finite number for item 2"),
        ("Scaled", "must be a function, or a subclass"),
    ],
)
def test_a_faulty_metric_is_explained(name, message):
    with pytest.raises(UserError, match=f"parts:{name}.*{message}"):
        OwnMetric(f"tests.ideas.parts:{name}").value(["a", "b", "c"], [None] * 3)


class RanksByStatistics(TransformerFamily):
    statistics = ("loss", "f1", "word_errors", "regret")


def test_a_rising_statistic_is_not_served_by_a_training_that_kept_its_lowest(here):
    config = tiny_config(here)
    sweep = {"train.select_by": ["f1", "word_errors"]}
    config["experiments"]["base"] |= {"family": f"{__name__}:RanksByStatistics", "sweep": sweep}
    plan = Plan(config, here)
    marks = [each.weights.settings.get("higher_is_better") for each in plan.pipelines.values()]
    assert marks == [True, None]
    sweep["train.select_by"] = ["regret"]
    with pytest.raises(UserError, match="whether a lower or a higher `regret` is better"):
        Plan(config, here)


def word_errors(outputs, items):
    return [len(output.split()) for output in outputs]


def test_a_metric_that_counts_errors_is_not_maximised(here):
    config = tiny_config(here)
    config["experiments"]["base"]["score"] = {"metrics": [f"{__name__}:word_errors"]}
    config["experiments"]["base"]["train"]["select_by"] = "word_errors"
    with pytest.raises(UserError, match="the highest `word_errors` would be kept"):
        run_in_process(here, config, ("train",))


def test_a_stop_ends_the_decoding_of_dev_between_two_batches(project, monkeypatch):
    project.base["train"] |= {"select_by": "bleu", "epochs": 1}
    monkeypatch.setattr(Search, "batches_of", lambda _, sizes: np.arange(len(sizes))[:, None])
    batches, search = [], Search._within_memory
    monkeypatch.setattr(
        Search, "_within_memory", lambda *given: batches.append(1) or search(*given)
    )
    with monkeypatch.context() as stopping, pytest.raises(Interrupted):
        stopping.setattr(StopRequest, "is_made", lambda _: len(batches) == 2)
        project.run()
    assert len(batches) == 2
    project.run()
    assert "resuming after update" in project.log_of("train") and len(batches) > 5
