import json
from pathlib import Path

import pytest

from seqmill.training.schedules import newbob_rate, rate_factor
from seqmill.training.settings import NewbobSettings, TrainSettings
from tests.training.toy import trained

RETURNN = json.loads((Path(__file__).parent / "vectors/newbob.json").read_bytes())["cases"]


@pytest.mark.parametrize("case", RETURNN)
def test_newbob_matches_returnn(case):
    options = dict(case["options"])
    rates = [options.pop("learning_rate")]
    for epochs in range(1, len(case["dev_scores"]) + 1):
        rates.append(newbob_rate(NewbobSettings(**options), rates, case["dev_scores"][:epochs]))
    assert rates == pytest.approx(case["learning_rates"], rel=1e-9)


def test_the_trainer_lowers_its_rate_by_newbob_after_each_part(tmp_path):
    never_content = {"num_epochs": 1, "relative_error_threshold": -10}
    trainer = trained(
        tmp_path, epochs=5, partition_epoch=3, warmup=0, decay="newbob", newbob=never_content
    )
    assert [epoch["rate"] for epoch in trainer.state.epochs] == [0.02, 0.02, 0.01, 0.005, 0.0025]
    assert trainer.optimizer._rules[""].param_groups[0]["lr"] == 0.0025


@pytest.mark.parametrize("warmup", [0.2, 20])
@pytest.mark.parametrize(
    ("decay", "at_80_percent"),
    [("linear", 0.25), ("cosine", 0.146447), ("inverse_sqrt", 0.5), ("none", 1)],
)
def test_the_rate_rises_then_decays(warmup, decay, at_80_percent):
    settings = TrainSettings(warmup=warmup, decay=decay)
    factors = [rate_factor(settings, update / 100, update) for update in (5, 20, 80)]
    assert factors == pytest.approx([0.25, 1, at_80_percent], abs=1e-6)
