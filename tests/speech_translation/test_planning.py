"""What planning makes of `task` and `cascade`, and what it refuses."""

from contextlib import chdir

import pytest

from seqmill.engine.plan.checks.shared_data import keep_splits_apart
from seqmill.engine.plan.excerpt import excerpt_of
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.lineage import lineage_of
from seqmill.errors import UserError
from seqmill.results.compare.systems import system_name
from tests.speech_translation.tiny import transcripts, write_translated_speech
from tests.tiny import transformer

SPOKEN = {"extends": "hybrid", "task": "translation"}
CASCADE = {"cascade": ["hybrid", "base"]}


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planning")
    parts = {
        name: write_translated_speech(folder, name, transcripts(2, seed))
        for seed, name in enumerate(("train", "dev", "test"))
    }
    plain = {name: {"manifest": part["manifest"]} for name, part in parts.items()}
    pairs, base = transformer(folder)
    speech = {
        "calls": {"splits": parts},
        "plain": {"splits": plain},
        "untranscribed": {"splits": parts, "transcribed": False},
        "leaky": {"splits": parts | {"test": parts["train"]}, "transcribed": False},
        "dev-alone": {"splits": plain | {"dev": parts["dev"]}},
        "mixed": {"splits": parts | {"train": [parts["train"], plain["test"]]}},
    }
    corpora = {name: {"format": "audio-manifest", **each} for name, each in speech.items()}
    given = {
        "hybrid": {"family": "conformer", "corpus": "calls"},
        "base": base | {"corpus": "pairs"},
    }

    def planned(**experiments):
        merged = {name: given.get(name, {}) | each for name, each in experiments.items()}
        with chdir(folder):
            config = {"corpora": corpora | {"pairs": pairs}, "experiments": given | merged}
            return Plan(config, folder / "results")

    return planned


def test_the_two_tasks_share_the_parsed_corpus_and_have_their_own_units(plan):
    same = {"extends": "hybrid", "task": "recognition"}
    pipelines = plan(spoken=SPOKEN, same=same).pipelines
    hybrid, spoken = pipelines["hybrid"], pipelines["spoken"]
    assert pipelines["same"].results == hybrid.results
    assert spoken.job("parsed.train") is hybrid.job("parsed.train")
    assert spoken.prepared("units") is not hybrid.prepared("units")
    assert spoken.variant.settings.model.decoders == {"attention": 1}


def test_a_recognisers_heads_are_inherited_and_its_normalisation_is_not(plan):
    hybrid = {"text": {"case": "lower"}, "score": {"normalizer": "whisper-basic"}}
    hybrid |= {"model": {"decoders": {"ctc": 0.3, "attention": 0.7}}}
    heirs = {"spoken": SPOKEN, "cascaded": CASCADE | {"extends": "hybrid"}}
    lower = {"extends": "spoken", "text": {"case": "lower"}}
    pipelines = plan(hybrid=hybrid, **heirs, lower=lower, last={"extends": "lower"}).pipelines
    cases = [pipelines[name].variant.settings.text.case for name in (*heirs, "lower", "last")]
    assert cases == ["keep", "keep", "lower", "lower"]
    settings = pipelines["spoken"].variant.settings
    assert settings.model.decoders == hybrid["model"]["decoders"]
    assert settings.decode.resolved(settings.model.decoders).decoder == "attention"


def test_translations_alone_are_references_and_their_splits_are_kept_apart(plan):
    planned = plan(spoken=SPOKEN | {"corpus": "untranscribed"})
    assert planned.pipelines["spoken"].scored.keys() == {"dev", "test"}
    with pytest.raises(UserError, match="`train` and `test` hold the same data"):
        keep_splits_apart(plan(spoken=SPOKEN | {"corpus": "leaky"}))


def test_other_outputs_are_scored_as_translations(plan):
    theirs = {"corpus": "calls", "task": "translation", "outputs": {"test": "data/dev.de"}}
    assert plan(theirs=theirs).pipelines["theirs"].variant.family.score_names[0] == "bleu"


@pytest.mark.parametrize(
    "seeds, pairs",
    [((3, 2), [(1, 1), (2, 2)]), ((2, None), [(1, 1), (2, 1)]), ((None, 2), [(1, 1), (1, 2)])],
)
def test_a_cascade_pairs_the_seeds_of_its_stages(plan, seeds, pairs):
    planned = plan(hybrid={"seeds": seeds[0]}, base={"seeds": seeds[1]}, cascaded=CASCADE)
    cascades = planned.of_targets(["cascaded"])
    stages = [each.variant.stages for each in cascades]
    assert [tuple(stage.settings.train.seed for stage in each) for each in stages] == pairs
    assert {system_name(each.variant) for each in cascades} == {"cascaded"}
    assert planned.by_name["cascaded"] is cascades[0]
    for each in cascades:  # `compare` must know that the luck of both trainings is in its scores.
        behind = lineage_of(each.decoded["test"], planned.local_files.digests).trainings
        assert behind == {stage.weights.address for stage in each.stages}


def test_a_cascade_takes_a_recogniser_of_another_corpus(plan):
    planned = plan(hybrid={"corpus": "plain"}, cascaded=CASCADE | {"corpus": "calls"})
    cascaded, hybrid = planned.pipelines["cascaded"], planned.pipelines["hybrid"]
    heard = cascaded.decoded["test"].inputs["recognised"]
    assert heard.inputs["parsed"] is cascaded.job("parsed.test")
    assert heard.inputs["model"] is hybrid.model
    assert cascaded.scored["test"].inputs["parsed.train"] is hybrid.job("parsed.train")
    excerpt = excerpt_of(planned, ["cascaded"])
    assert excerpt["corpora"].keys() == {"calls", "plain", "pairs"}
    assert excerpt["experiments"]["cascaded"] == CASCADE | {"corpus": "calls"}


@pytest.mark.parametrize(
    "experiment, message",
    [
        (SPOKEN | {"task": "translate"}, "it: task: found `translate`, but it should be"),
        (SPOKEN | {"corpus": "plain"}, "`plain` has no translations. Set its `translation_column`"),
        (SPOKEN | {"corpus": "dev-alone"}, "`train` with references.*Give it a `translation_col"),
        (SPOKEN | {"corpus": "mixed"}, "only some parts of `mixed.train`"),
        ({"extends": "hybrid", "corpus": "untranscribed"}, "which need `task: translation`"),
        (SPOKEN | {"family": "deepspeech2"}, "does recognition. The families `conformer` and"),
        ({"extends": "base", "task": "recognition"}, "the family `transformer` does translation$"),
        (SPOKEN | {"model": {"decoders": {"attention": 1, "lf-mmi": 1}}}, "`lf-mmi` has no mean"),
        (SPOKEN | {"model": {"decoders": {"ctc": 1}}}, "only help another head to translate"),
        (SPOKEN | {"decode": {"decoder": "ctc"}}, "found `ctc`, but it should be 'attention'"),
        (SPOKEN | {"decode": {"decoder": "joint"}}, "needs `ctc` among `model.decoders`"),
        (SPOKEN | {"train": {"select_by": "wer"}}, "there is no statistic or score `wer`"),
        (SPOKEN | {"train": {"init_from": "hybrid"}}, "cannot start from a `conformer` model"),
        ({"models": ["spoken", "hybrid"]}, "`hybrid` is of the family `conformer`"),
        ({"cascade": ["hybrid"]}, "list two experiments"),
        ({"cascade": ["base", "hybrid"]}, "must recognise speech, and `base` does not"),
        ({"cascade": ["spoken", "base"]}, "must recognise speech, and `spoken` does not"),
        ({"cascade": ["hybrid", "spoken"]}, "must translate text, and `spoken` does not"),
        ({"cascade": ["hybrid", "bass"]}, "there is no experiment `bass`.*`base`"),
        ({"cascade": ["hybrid@1", "base"]}, "name an experiment that has it in `models`"),
        ({"cascade": ["hybrid", "wide"]}, "`wide` names no single system"),
        ({"cascade": ["it", "base"]}, "goes in a circle"),
        (CASCADE | {"corpus": "pairs"}, "a cascade translates speech"),
        (CASCADE | {"task": "recognition"}, "a cascade translates speech"),
        (CASCADE | {"decode": {"beam": 2}}, "`decode` has no effect with `cascade`"),
        (CASCADE | {"seeds": 2}, "`seeds` has no effect"),
        (CASCADE | {"models": ["spoken"]}, "set only one of `models` and `cascade`"),
        ({"models": ["cascaded"]}, "`cascaded` is a cascade"),
    ],
)
def test_refusals(plan, experiment, message):
    wide = {"extends": "base", "sweep": {"model.width": [32, 64]}}
    with pytest.raises(UserError, match=message):
        plan(spoken=SPOKEN, cascaded=CASCADE, wide=wide, it=experiment)
