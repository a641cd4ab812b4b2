"""`seeds`: a sweep of `train.seed` that is inherited, and whose plain name is the first seed."""

import pytest

from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError

THREE = ["train.seed=1", "train.seed=2", "train.seed=3"]


def planned(project, **experiments):
    project.base["seeds"] = 3
    project.config["experiments"] |= experiments
    with project.entered():
        return Plan(project.config, project.results)


@pytest.mark.parametrize(
    ("keys", "variants"),
    [
        ({}, THREE),
        ({"seeds": 2}, THREE[:2]),
        ({"seeds": None}, [""]),
        ({"train": {"seed": 7}}, [""]),
        ({"sweep": {"train.seed": [5, 6]}}, ["train.seed=5", "train.seed=6"]),
        ({"sweep": {"train.epochs": [2]}}, [f"train.epochs=2,{each}" for each in THREE]),
        ({"models": ["base"]}, [""]),
    ],
)
def test_they_are_inherited_unless_the_heir_has_its_own(cheap, keys, variants):
    plan = planned(cheap, heir={"extends": "base", **keys}, next={"extends": "heir"})
    assert [each.variant.name.partition("/")[2] for each in plan.of_targets(["heir"])] == variants
    assert len(plan.of_targets(["next"])) == (1 if "train.seed=5" in variants else len(variants))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seeds": 2, "train": {"seed": 4}}, "only one of `seeds` and `train.seed`"),
        ({"seeds": 2, "sweep": {"train.seed": [4]}}, "only one of `seeds` and `train.seed`"),
        ({"seeds": 2, "models": ["base"]}, "nothing is trained"),
        ({"seeds": [1, 2]}, "heir.seeds: found `.1, 2.`"),
        ({"seeds": 0}, "heir.seeds: found `0`"),
    ],
)
def test_a_contradiction_is_refused(cheap, keys, message):
    with pytest.raises(UserError, match=message):
        planned(cheap, heir={"extends": "base", **keys})


def test_as_one_model_the_name_means_the_first_seed(cheap):
    model = {"experiment": "base", "output": "model"}
    cheap.config["steps"] = {"look": {"command": "true", "inputs": {"model": model}}}
    plan = planned(cheap, tuned={"train": {"init_from": "base"}}, all3={"models": ["base"]})
    first = plan.pipelines["base/train.seed=1"]
    assert plan.pipelines["tuned"].weights.inputs["initial"] is first.weights
    assert list(plan.steps["look"].inputs.values()) == [first.model]
    assert len(plan.pipelines["all3"].variant.members) == 3


def test_adding_seeds_trains_the_new_ones_and_the_plain_links_stay(done):
    first = done.weights(), done.scores(), done.read("results/experiments/base/dev.hyp")
    done.base["seeds"] = 3
    assert done.run().count("train") == 2
    assert (done.weights(), done.scores(), done.read("results/experiments/base/dev.hyp")) == first
    assert len({done.weights(f"base/{name}") for name in THREE} | {first[0]}) == 3
