import doctest
import json
from pathlib import Path

import pytest
import torch

from seqmill import dropout_proportions
from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError
from seqmill.models.layers import dropout_schedule
from seqmill.models.layers.dropout import Dropout
from seqmill.models.layers.dropout_schedule import rule_of_each_site, schedule_warnings
from seqmill.training.metrics import read_metrics
from tests.training.toy import trained

KALDI = json.loads((Path(__file__).parent / "vectors/dropout_schedule.json").read_bytes())["cases"]
UNLIKE_KALDI = {
    "": [],
    "0, 0.5, 0": [["*", 0.5]],
    "a*=0,1  b*=0,1": [["a*", 0.5], ["b*", 0.5]],
    "=0,0.5": "error",
}


@pytest.mark.parametrize(("schedule", "fraction", "expected"), KALDI)
def test_schedules_match_kaldi(schedule, fraction, expected):
    expected = UNLIKE_KALDI.get(schedule, expected)
    if expected == "error":
        with pytest.raises(ValueError, match=r"looks like `0,0@0\.20,0\.3@0\.50,0`"):
            dropout_proportions(schedule, fraction)
    else:
        wanted = [(pattern, pytest.approx(value, abs=1e-9)) for pattern, value in expected]
        assert dropout_proportions(schedule, fraction) == wanted


def test_the_examples_in_the_docstring_hold():
    outcome = doctest.testmod(dropout_schedule)
    assert outcome.attempted
    assert not outcome.failed


def test_no_schedule_has_no_rules():
    assert dropout_proportions(None, 0.3) == dropout_proportions(" ", 0.3) == []


def test_only_two_bare_middle_values_draw_a_warning():
    assert "are all placed at 0.5" in schedule_warnings("0,0.2,0.4,0")[0]
    assert not schedule_warnings("0,0.2,0 a=0,0.5@0.5,0@0.5,0")


def test_patterns_are_literal_but_for_the_star_and_the_last_match_wins():
    sites = ["lstm1.dropout", "lstm2.dropout", "tdnn1.dropout"]
    assert rule_of_each_site("lstm*=0,1 *2.dropout=0,1", sites) == {sites[0]: 0, sites[1]: 1}
    with pytest.raises(UserError, match=r"`lstm\.\*` matches no site.*lstm1\.dropout, lstm2"):
        rule_of_each_site("lstm.*=0,1", sites)


@pytest.mark.parametrize("proportion", [0.0, 0.03, 0.5, 1.0])
def test_a_site_drops_its_proportion_and_keeps_the_mean(proportion):
    torch.manual_seed(0)
    site, values = Dropout(proportion), torch.ones(499, 401)
    dropped = site(values)
    assert (dropped == 0).float().mean() == pytest.approx(proportion, abs=0.004)
    assert dropped.mean() == pytest.approx(float(proportion < 1), abs=0.01)
    assert site.eval()(values) is values


def test_training_follows_the_schedule_by_data_seen_and_logs_it(tmp_path):
    in_force = []

    def watch(model, batch):
        if model.training:
            sites = (model.input_dropout.proportion, model.output_dropout.proportion)
            in_force.append((int((batch >= 0).sum()), *sites))

    schedule = "output*=0,0.4@0.25,0"
    trained(
        tmp_path, model={"dropout": 0.1, "trouble": watch}, dropout_schedule=schedule, log_every=1
    )
    sizes, unscheduled, scheduled = zip(*in_force, strict=True)
    fractions = [sum(sizes[:step]) / sum(sizes) for step in range(len(sizes))]
    assert set(unscheduled) == {0.1}
    assert scheduled == pytest.approx([dropout_proportions(schedule, x)[0][1] for x in fractions])
    logged = [p.value for p in read_metrics(tmp_path / "metrics.jsonl") if p.key == "dropout"]
    assert logged == list(scheduled)


def test_a_large_mask_drops_its_share_and_follows_torchs_seed():
    def dropped(seed):
        torch.manual_seed(seed)
        site = Dropout(0.3)
        return [site(torch.ones(500, 401)) for _ in range(2)]

    first, second = dropped(1)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(first, dropped(1)[0])
    assert not torch.equal(first, second) and not torch.equal(first, dropped(2)[0])


def test_the_dropout_recipe_has_three_seeds_of_settings_that_were_among_its_choices(tmp_path):
    recipe = Path(__file__).parents[2] / "config/recipes/dropout.yaml"
    trainings = {}
    for name, pipeline in Plan.read([recipe], tmp_path).pipelines.items():
        trainings.setdefault(name.partition("/")[0], set()).add(pipeline.weights.hash)
    assert len(trainings["none"] | trainings["constant"] | trainings["schedule"]) == 9
    for name in ("constant", "schedule"):
        assert len(trainings[name] & trainings[f"{name}-choices"]) == 1
