"""A name means what this project's config says now."""

import pytest

from seqmill.cli.models import find_model
from seqmill.errors import UserError
from seqmill.snakemake.files import ResultFile
from tests.cheap import cheap_project

OVERRIDE = {"experiments": {"base": {"train": {"seed": 2}}}}


def predicts_with(project, name="base"):
    with project.entered():
        return (find_model(name)[0] / "model.safetensors").read_bytes()


def test_an_override_is_linked_beside_the_experiment(done):
    before = done.weights(), done.scores(), done.read("results/summary.tsv")
    assert "train" in done.run(overrides=OVERRIDE)
    assert (done.weights(), done.scores(), done.read("results/summary.tsv")) == before
    [beside] = done.results.glob("experiments/base~*")
    assert (
        f"`base` is linked as results/experiments/{beside.name}, because `--config`" in done.output
    )
    assert predicts_with(done) == before[0] != done.weights(beside.name)

    with done.entered():
        plan, names = done.last.plan, done.last.names
        assert (
            ResultFile.at(f"results/experiments/{beside.name}/dev.hyp", plan, names).owner == "base"
        )
        with pytest.raises(UserError, match="is not this command's"):
            ResultFile.at("results/experiments/base/dev.hyp", plan, names)


def test_an_override_that_changes_no_result_or_adds_a_name_is_linked_as_usual(cheap):
    more = {"base": {"resources": {"train": {"threads": 1}}}, "new": {"extends": "base"}}
    cheap.run(overrides={"experiments": more})
    assert cheap.weights() == cheap.weights("new") == predicts_with(cheap, "new")
    assert not list(cheap.results.glob("experiments/*~*"))


def test_a_colleague_does_not_take_a_name_away(cheap, tmp_path):
    colleague = cheap_project(tmp_path / "colleague")
    cheap.env = colleague.env = {"SEQMILL_RESULTS": str(tmp_path / "shared")}
    cheap.run()
    assert colleague.run() == [] and "is linked as" not in colleague.output
    before = cheap.weights(), cheap.scores()
    colleague.base["train"]["seed"] = 2
    colleague.run()
    assert (cheap.weights(), cheap.scores()) == before and predicts_with(cheap) == before[0]
    [beside] = cheap.results.glob("experiments/base~*")
    assert predicts_with(colleague) == cheap.weights(beside.name) != before[0]

    (cheap.folder / "config/config.yaml").unlink()  # The first project is gone.
    colleague.run()
    assert cheap.weights() == predicts_with(colleague) and not beside.exists()


def test_an_edited_config_does_not_predict_with_the_old_model(done):
    done.base["train"]["epochs"] = 3
    with pytest.raises(UserError, match=r"no finished model.*train\.epochs: default → 3"):
        predicts_with(done)


def test_with_seeds_the_name_predicts_with_the_first(done):
    first = done.weights()
    done.base["seeds"] = 2
    assert predicts_with(done) == first
