"""Each section of a family's settings reaches the steps that it names, and no others."""

import shutil
from contextlib import chdir

import pytest

from seqmill.data.part import needs_weights
from seqmill.engine.plan.plan import Plan
from seqmill.families import RUNNABLE_FAMILIES
from seqmill.families.family import Family
from seqmill.settings import affected_steps
from tests.tiny import EVERY_KIND, family_of, tiny_config

STEPS = ("prepare", "encode", "train", "package", "decode", "score")
CONVENTIONAL = ("model", "train", "decode", "score")
# A value that no tiny config has. Of several, the first whose keys the family knows applies.
CHANGES = {
    "model": [{"losses": {"mine": {"by": "tests.ideas.parts:squares"}}}],
    "train": [{"seed": 7}],
    "decode": [{"beam": 3}, {"seed": 7}],
    "score": [{"lowercase": True}, {"case": "lower"}],
    "alphabet": [{"size": 120}],
    "augment": [[{"type": "shift", "params": {"min_shift_ms": 0, "max_shift_ms": 1}}]],
    "bpe": [{"size": 300}],
    "bpe.dropout": [0.1],
    "bpe.target_dropout": [0.1],
    "classes": [[2, 1, 0]],
    "features": [{"mel_bins": 14}],
    "language": ["fr"],
    "language_model": [{"order": 2}],
    "objective": [{"kind": "ctc"}],
    "prefix": ["translate:"],
    "prompt": [{"system": "Be brief."}],
    "pretrained": ["data/other"],
    "source_language": ["en"],
    "speaker_vector_size": [2],
    "spec_augment": [{"frequency_masks": 1}],
    "target_language": ["de"],
    "text": [{"case": "lower"}],
    "tuning": [{"utterances": 3}, {"sentences": 3}],
    "units": [{"biphones": 5}],
    "vectors": [None],
    "words": [{"min_count": 1}],
}


def declared_steps(family):
    by_name = {
        key: tuple(step for step, keys in Family.sections.items() if key in keys)
        for key in CONVENTIONAL
        if key in family.settings.model_fields
    }
    return by_name | affected_steps(family.settings)


@pytest.mark.parametrize("family", RUNNABLE_FAMILIES.values())
def test_every_section_names_its_steps_or_is_a_conventional_one(family):
    declared = declared_steps(family)
    assert family.settings.model_fields.keys() <= declared.keys()
    assert all(steps and set(steps) <= set(STEPS) for steps in declared.values())


def changed(experiment, key, family):
    """The experiment with another value for the key, or None if the key holds nothing hashed."""
    section, _, inner = key.partition(".")
    default = family.settings.model_fields[section].default
    known = getattr(type(default), "model_fields", None)
    if known and known.keys() <= default.unhashed:
        return None
    values = [{inner: value} if inner else value for value in CHANGES[key]]
    value = next(each for each in values if not known or each.keys() <= known.keys())
    if isinstance(value, dict):
        value = experiment.get(section, {}) | value
    return experiment | {section: value}


def jobs_of(pipeline):
    """By step. Tuning is apart, as it comes after training."""
    products = ("encoded.train", "weights", "model", "decoded.dev", "scored.dev")
    jobs = {step: [pipeline.job(name)] for step, name in zip(STEPS[1:], products, strict=True)}
    for name in pipeline.preparations:
        step = "tune" if needs_weights(name, pipeline.preparations) else "prepare"
        jobs.setdefault(step, []).append(pipeline.prepared(name))
    return jobs


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_change_gives_new_hashes_to_the_named_steps_and_to_no_earlier_one(kind, tmp_path):
    config, family = tiny_config(tmp_path, kind), family_of(kind)
    base, declared = config["experiments"]["base"], declared_steps(family)
    if "tuning" in declared:
        base["language_model"] = {}
    base.pop("alphabet", None)  # It would rule out `bpe`.
    if "pretrained" in base:
        other = shutil.copytree(tmp_path / base["pretrained"], tmp_path / "data/other")
        (other / "config.json").write_bytes((other / "config.json").read_bytes() + b"\n")

    def planned(experiment):
        with chdir(tmp_path):
            plan = Plan(config | {"experiments": {"base": experiment}}, tmp_path / "results")
            return jobs_of(plan.pipelines["base"])

    before = planned(base)
    for key, steps in declared.items():
        if not (experiment := changed(base, key, family)):
            continue
        after = planned(experiment)
        new = {
            step
            for step, jobs in after.items()
            if [job.address for job in jobs] != [job.address for job in before.get(step, [])]
        }
        assert set(steps) <= {"prepare" if step == "tune" else step for step in new}, key
        # The tuned weights of a language model go into the package, and a score chooses them.
        first = min(
            map(STEPS.index, (*steps, "package") if key == "score" and "tune" in new else steps)
        )
        if key == "train" and "prompt" in base:  # Its seed draws the prompt's examples.
            first = STEPS.index("prepare")
        assert new.isdisjoint(STEPS[:first]), key
        # A new input gives a new hash too, so see that the step itself gets the value.
        given = {step for step in STEPS[1:] if after[step][0].settings != before[step][0].settings}
        assert set(steps) - {"prepare"} == given, key
