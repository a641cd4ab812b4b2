"""The best of a sweep, and sweeps over a corpus's filters and a step's `params`."""

from statistics import fmean

import pytest

from seqmill.errors import UserError


def settings_of(project, name):
    return [each.variant.settings for each in project.last.plan.of_targets([name])]


def test_an_heir_takes_the_values_with_the_best_mean_on_dev_in_the_same_command(cheap):
    cheap.base.update(sweep={"model.layers": [1, 2, 3, 4]}, seeds=2)
    cheap.config["experiments"]["final"] = {"extends": "base/best", "seeds": 3}
    assert cheap.run("final").count("train") == 4 * 2 + 1
    means = {
        layers: fmean(
            cheap.scores(f"base/model.layers={layers},train.seed={seed}")["dev"]["bleu"]["value"]
            for seed in (1, 2)
        )
        for layers in (1, 2, 3, 4)
    }
    assert [each.model.layers for each in settings_of(cheap, "final")] == [
        max(means, key=means.get)
    ] * 3
    assert cheap.run() == []


def test_an_heir_may_name_a_variant(cheap):
    cheap.base.update(sweep={"model.layers": [1, 2]}, seeds=2)
    cheap.config["experiments"] |= {
        "all-seeds": {"extends": "base/model.layers=2"},
        "one-seed": {"extends": "base/model.layers=2,train.seed=2"},
    }
    assert cheap.run("all-seeds", "one-seed").count("train") == 2
    assert [(s.model.layers, s.train.seed) for s in settings_of(cheap, "one-seed")] == [(2, 2)]


@pytest.mark.parametrize(
    ("base", "parent", "fault"),
    [
        ({}, "base/best", "it has no `sweep` or `trials`"),
        ({"sweep": {"score.lowercase": [True, False]}}, "base/best", "changes what is scored"),
        ({"sweep": {"model.layers": [1]}}, "base/model.layers=2", "name one variant"),
        ({"extends": "final/best"}, "base/best", "goes in a circle"),
    ],
)
def test_a_parent_that_cannot_be_chosen_is_refused(cheap, base, parent, fault):
    cheap.base.update(base)
    cheap.config["experiments"]["final"] = {"extends": parent}
    with pytest.raises(UserError, match=fault):
        cheap.run()


@pytest.fixture
def cleaning(cheap):
    command = (
        "head -n {params.lines} {inputs.en} > {out}/en; "
        "head -n {params.lines} {inputs.de} > {out}/de"
    )
    inputs = {"en": "data/train.en", "de": "data/train.de"}
    cheap.config["steps"] = {
        "cl.ean": {"command": command, "inputs": inputs, "params": {"lines": 4}}
    }
    sides = {"source": "en", "target": "de"}
    train = {side: {"step": "cl.ean", "output": name} for side, name in sides.items()}
    cheap.config["corpora"]["tiny"]["splits"]["train"] = train
    return cheap


def test_only_what_differs_runs_twice(cleaning):
    sweep = {"steps.cl.ean.params.lines": [2, 3], "corpora.tiny.filters.max_length": [50, 100]}
    cleaning.base["sweep"] = sweep
    steps = cleaning.run("base")
    # Neither limit drops a pair, so two of the four trainings take the result of the others.
    assert [steps.count(step) for step in ("step", "parse", "train")] == [2, 4 + 1, 2]
    cleaning.config["experiments"]["final"] = {"extends": "base/best"}
    assert cleaning.run("final") == []
    assert cleaning.run("base", force=["cl.ean"]) == ["step"] * 2


@pytest.mark.parametrize(
    ("key", "fault"),
    [
        ("steps.clean.params.lines", "`steps` has no `clean`"),
        ("corpora.tiny.filters.max_lenght", "Did you mean `max_length`"),
        ("corpora.spare.filters.max_length", "`corpora.spare` has no effect"),
        ("corpora.tiny.split", "would be scored on other items"),
    ],
)
def test_a_change_that_cannot_hold_is_refused(cleaning, key, fault):
    cleaning.config["corpora"]["spare"] = cleaning.config["corpora"]["tiny"]
    cleaning.base["sweep"] = {key: [2, 3]}
    with pytest.raises(UserError, match=fault):
        cleaning.run()


@pytest.mark.parametrize("search", ["sweep", "trials"])
def test_none_is_best_if_filters_change_dev(cheap, search):
    files = cheap.config["corpora"]["tiny"].pop("splits")["train"]
    cheap.config["corpora"]["tiny"] |= files
    values = {"corpora.tiny.filters.max_length": [3, 100]}
    cheap.base[search] = values if search == "sweep" else {"count": 2, "space": values}
    cheap.config["experiments"]["final"] = {"extends": "base/best"}
    with pytest.raises(UserError, match="Only scores on the same items can be ranked"):
        cheap.run()


def test_none_is_best_if_a_swept_step_writes_dev(cleaning):
    splits = cleaning.config["corpora"]["tiny"]["splits"]
    splits["dev"], splits["train"] = splits["train"], splits["dev"]
    cleaning.base["sweep"] = {"steps.cl.ean.params.lines": [2, 3]}
    cleaning.config["experiments"]["final"] = {"extends": "base/best"}
    with pytest.raises(UserError, match="different `dev` items"):
        cleaning.run()
