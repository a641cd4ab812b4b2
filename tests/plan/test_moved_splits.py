"""An edit to a corpus's shares cannot move a test set that has scores."""

from pathlib import Path

import pytest

from seqmill.engine.plan.config.source import ConfigSource
from seqmill.engine.plan.plan import CheckedConfig
from seqmill.errors import UserError
from seqmill.snakemake.command import Command, CommandOptions
from tests.tiny import number_pairs, write_pairs


@pytest.fixture
def divided(cheap):
    part = write_pairs(cheap.folder, "all", number_pairs(200, seed=5))
    cheap.config["corpora"]["tiny"] = {"format": "parallel-text", **part}
    return cheap


def share(project, **split):
    project.config["corpora"]["tiny"]["split"] = split
    return project


def planned_test_set(project):
    project.run(executes=False)
    return project.last.plan.graph.parsed["tiny", "test"].address


def test_every_edit_that_moves_it_is_refused_and_the_advice_keeps_it(divided):
    divided.run()
    used = planned_test_set(divided)
    for split, figures in (
        ({"dev": 0.1, "test": 0.05}, "lose 100% of its items, and 100% of the new"),
        ({"dev": 0.02, "test": 0.05}, "lose 60% of its items, and 60% of the new"),
        ({"dev": 0.05, "test": 0.1}, "lose 0% of its items, and 50% of the new"),
        ({"dev": 0.05, "other": 0.05, "test": 0.05}, "lose 100%"),
        ({"dev": 0.05, "test": 0.05, "train": [0, 0.5]}, "lose 100%"),
    ):
        for _ in range(2):  # Asking again changes nothing.
            with pytest.raises(UserError, match=rf"{figures}.*write `test: \[0.05, 0.1\]`"):
                share(divided, **split).run()
    assert planned_test_set(share(divided, dev=0.1, test=[0.05, 0.1])) == used
    assert planned_test_set(share(divided, dev=0.05, test=0.05, train=0.5)) == used


def test_it_is_refused_after_a_look_at_the_data_an_edit_to_it_and_a_pause(divided):
    divided.run()
    experiments, divided.config["experiments"] = divided.config["experiments"], {}
    divided.run()
    divided.config["experiments"] = experiments
    write_pairs(divided.folder, "all", number_pairs(220, seed=5))
    share(divided, dev=0.1, test=0.05).command("data", "tiny")
    with pytest.raises(UserError, match="would change `test`"):
        divided.run()


def test_a_range_moves_it_on_purpose(divided):
    divided.run()
    assert "train" in share(divided, dev=0.1, test=[0.1, 0.15]).run()
    assert share(divided, dev=0.1, test=0.05).run() == []


def test_shares_are_free_until_there_are_scores(divided):
    with pytest.raises(UserError, match="larger share"):
        share(divided, dev=1e-6, test=0.05).run()
    divided.command("data", "tiny", "--split=test")
    assert "score" in share(divided, dev=0.1, test=0.05).run()


def test_an_override_is_refused_and_another_config_is_not(divided):
    divided.run()
    moved = {"corpora": {"tiny": {"split": {"dev": 0.1, "test": 0.05}}}}
    divided.write("other.yaml", divided.read("config/config.yaml"))

    def plan(source):
        options = CommandOptions(source, executes=False)
        command = Command(CheckedConfig(source.read()), Path("results"), options)
        command.make_plan()
        return command.plan.graph.parsed["tiny", "test"].settings["share"]

    with divided.entered():
        with pytest.raises(UserError, match="would change `test`"):
            plan(ConfigSource([], moved))
        assert plan(ConfigSource([Path("other.yaml")], moved)) == [0.1, 0.15]
