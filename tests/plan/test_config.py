import pytest

from seqmill.engine.plan.config.source import read_config
from seqmill.engine.plan.plan import Plan
from seqmill.errors import UserError, did_you_mean
from seqmill.settings import merged
from seqmill.training.settings import TrainSettings
from tests.tiny import tiny_config


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """The plan of the tiny config with changes: to `base`, to its corpus, and at the top."""
    monkeypatch.chdir(tmp_path)
    config = tiny_config(tmp_path)

    def plan(base=None, corpus=None, **top):
        changes = {"experiments": {"base": base or {}}, "corpora": {"tiny": corpus or {}}}
        return Plan(merged(merged(config, changes), top), tmp_path / "results")

    return plan


def read(tmp_path, content):
    (tmp_path / "config.yaml").write_bytes(content)
    return read_config(tmp_path / "config.yaml")


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_yaml_has_no_surprises(tmp_path, start, end):
    lines = [b"language: no", b"rate: 1e-4", b"revision: 2026-03-01", b"schedule: 0,0.5,0"]
    expected = {"language": "no", "rate": 0.0001, "revision": "2026-03-01", "schedule": "0,0.5,0"}
    assert read(tmp_path, start + end.join(lines)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\nb:\n  seed: 1\n  seed: 2\n", 'line 4: found duplicate key "seed"'),
        (b"a: [1\nb: 2\n", "line 2"),
        (b"", "must hold the sections"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


DEV = {"source": "data/dev.en", "target": "data/dev.de"}


def source_from(experiment, output="dev.hyp"):
    return {"splits": {"train": {"source": {"experiment": experiment, "output": output}}}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"base": {"train": {"epocs": 3}}},
            "experiments.base.train.epocs: unknown key. Did you mean `epochs`?",
        ),
        ({"base": {"swep": {}}}, "experiments.base.swep: unknown key. Did you mean `sweep`?"),
        ({"base": {"sweep": {"train.sed": [1]}}}, "train.sed: unknown key. Did you mean `seed`?"),
        ({"base": {"sweep": {"train.seed": [1, 1]}}}, "has the same value twice"),
        ({"base": {"sweep": {"train.seed": 3}}}, "base.sweep.train.seed: found `3`"),
        ({"base": {"train": {"epochs": "many"}}}, "base.train.epochs: found `many`"),
        ({"base": {"train": 3}}, "base.train: found `3`, but this must be a section"),
        ({"base": {"train": {"select_by": "wer"}}}, "no statistic or score `wer`"),
        ({"base": {"train": {"average": 3}}}, "`average` has no effect"),
        ({"base": {"revision": 1.10}}, "base.revision: put it in quotes"),
        (
            {"experiments": {"heir": {"extends": "base", "model": None}}},
            "heir.model: an empty section",
        ),
        ({"base": {"family": "transformr"}}, "Did you mean `transformer`?"),
        ({"base": {"family": None}}, "base.family: this key is required"),
        ({"base": {"corpus": "tin"}}, "there is no corpus `tin`. Did you mean `tiny`?"),
        ({"base": {"extends": "base"}}, "base -> base goes in a circle"),
        ({"base": {"model": {"heads": 5}}}, "`width` (32) must be a multiple of `heads` (5)"),
        ({"base": {"train": {"dropout_schedule": 0.3}}}, "at least two values. A schedule looks"),
        (
            {"base": {"train": {"dropout_schedule": "lstm*=0,1"}}},
            "sites are: encoder.embedding.dropout",
        ),
        ({"base": {"resources": {"trian": {}}}}, "there is no step `trian`. Did you mean `train`?"),
        ({"base": {"resources": {"train": {"memory": 16}}}}, "Write it with a unit: 500M or 16G"),
        ({"base": {"resources": {"train": {"runtime": 90}}}}, "Write it with a unit: 30s"),
        ({"experiments": {"train": {"extends": "base"}}}, "`train` is the name of a rule"),
        ({"experiments": {"all": {"extends": "base"}}}, "`all` is the name of a rule"),
        ({"experiments": {"a/b": {"extends": "base"}}}, "`a/b` cannot be a name"),
        ({"clustr": {}}, "clustr: unknown key. Did you mean `cluster`?"),
        ({"corpus": {"format": "paralel-text"}}, "Did you mean `parallel-text`?"),
        ({"corpus": {"filter": {}}}, "corpora.tiny.filter: unknown key. Did you mean `filters`?"),
        ({"corpus": {"splits": {"dev": {"filters": {}}}}}, "only `train` takes `filters`"),
        (
            {"corpus": {"splits": {"dev": {"target": None}}}},
            "needs a split `dev` with references, to choose checkpoints by. Its `dev` has inputs",
        ),
        ({"corpus": {"splits": {"dev": {"source": "data/dev.eng"}}}}, "Did you mean data/dev.en?"),
        (
            {
                "corpus": {
                    "splits": {"dev": {"source": {"path": "data/dev.en", "sha256": "0" * 64}}}
                }
            },
            "has the sha256",
        ),
        ({"corpus": source_from("base")}, "an experiment needs its own output"),
        ({"corpus": source_from("bse")}, "Did you mean `base`?"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_remedy(plan, changes, message):
    with pytest.raises(UserError) as refusal:
        plan(**changes)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("epochs", "cause"),
    [(1, "to learn from. It has only `dev`."), (0, "The family prepares its `bpe` from it.")],
)
def test_a_missing_split_is_named_with_what_needs_it(cheap, epochs, cause):
    del cheap.config["corpora"]["tiny"]["splits"]["train"]
    cheap.base["train"]["epochs"] = epochs
    with pytest.raises(UserError, match="split `train`") as refusal:
        cheap.run()
    assert cause in str(refusal.value)


def test_extends_inherits_all_but_the_sweep(plan):
    heir = {"extends": "base", "train": {"epochs": 9}}
    swept = {"sweep": {"train.seed": [1, 2], "decode.beam": [1, 3]}}
    pipelines = plan(swept, experiments={"heir": heir}).pipelines
    assert list(pipelines) == [
        "base/train.seed=1,decode.beam=1",
        "base/train.seed=1,decode.beam=3",
        "base/train.seed=2,decode.beam=1",
        "base/train.seed=2,decode.beam=3",
        "heir",
    ]
    assert len({pipeline.weights for pipeline in pipelines.values()}) == 3
    train = pipelines["heir"].variant.settings.train
    assert (train.epochs, train.batch_tokens) == (9, 150)


def test_two_bare_values_in_a_schedule_draw_a_warning(plan):
    (warning,) = plan({"train": {"dropout_schedule": "0,0.2,0.4,0"}}).warnings()
    assert "experiments.base" in warning


def steps_changed(plan, **changes):
    new = plan(**changes).graph.jobs
    return {new[job_hash].step for job_hash in new.keys() - plan().graph.jobs.keys()}


FROM_TRAIN = {"train", "package", "decode", "score"}


@pytest.mark.parametrize(
    ("changes", "steps"),
    [
        ({"base": {"train": {"seed": 1, "dropout_schedule": None, "warmup": "0.10"}}}, set()),
        ({"base": {"train": {"checkpoint_every": "1m", "log_every": 1}}}, set()),
        ({"base": {"decode": {"batch_tokens": 7}, "resources": {"train": {"gpus": 2}}}}, set()),
        ({"corpus": {"splits": {"dev": {"source": "./data/../data/dev.en"}}}}, set()),
        ({"corpus": {"filters": {}}, "cluster": {"partition": "gpu"}}, set()),
        ({"base": {"score": {"lowercase": True}}}, {"score"}),
        ({"base": {"decode": {"beam": 3}}}, {"decode", "score"}),
        ({"base": {"revision": 2}}, FROM_TRAIN),
        ({"base": {"bpe": {"dropout": 0.1}}}, FROM_TRAIN),
        ({"base": {"bpe": {"target_dropout": 0.1}}}, FROM_TRAIN),
        ({"base": {"bpe": {"size": 80}}}, {"bpe", "encode", *FROM_TRAIN}),
        (
            {"corpus": {"splits": {"test": {**DEV, "source": "data/dev.de"}}}},
            {"parse", "encode", "decode", "score"},
        ),
    ],
)
def test_hashes_cover_what_decides_a_result_and_nothing_else(plan, changes, steps):
    assert steps_changed(plan, **changes) == steps


def test_swapping_two_files_changes_the_hash(plan):
    swapped = {"splits": {"dev": {"source": DEV["target"], "target": DEV["source"]}}}
    assert "parse" in steps_changed(plan, corpus=swapped)


def test_a_download_is_known_by_its_address_and_member_alone(plan):
    def hashes(**file):
        source = {"url": "http://127.0.0.1:1/corpus.zip", "member": "dev.en", **file}
        return set(plan(corpus={"splits": {"dev": {"source": source}}}).graph.jobs)

    assert hashes() == hashes(sha256="a" * 64, name="other.zip") != hashes(member="test.en")


def test_a_corpus_in_one_piece_is_shared_out_whatever_the_order_of_its_keys(plan):
    def shares(split):
        whole = {"format": "parallel-text", **DEV, "split": split}
        pipeline = plan({"corpus": "whole"}, corpora={"whole": whole}).pipelines["base"]
        return {name: split.share for name, split in pipeline.variant.corpus.splits.items()}

    expected = {"dev": (0, 0.1), "test": (0.1, 0.3), "train": (0.3, 1)}
    assert shares({"dev": 0.1, "test": 0.2}) == shares({"test": 0.2, "dev": 0.1}) == expected
    assert shares({"dev": 0.1, "train": 0.2, "z": 0.2})["train"] == (0.3, 0.5)
    assert shares({"dev": 0.1, "train": [0.5, 0.6]}) == {"dev": (0, 0.1), "train": (0.5, 0.6)}
    for too_much in ({"dev": 0.5, "train": 0.6}, {"dev": 0.5, "test": 0.5}):
        with pytest.raises(UserError, match="leave too little for `train`"):
            shares(too_much)


def test_resources_go_from_the_cluster_over_the_step_to_the_experiment(plan):
    planned = plan(
        {"resources": {"train": {"memory": "2G"}}},
        cluster={"partition": "cpu", "account": "lab"},
        resources={"train": {"partition": "gpu", "memory": "1G"}},
    )
    pipeline = planned.pipelines["base"]
    requests = planned.requests([pipeline])
    train = requests[pipeline.weights]
    assert (train["partition"], train["account"], train["memory"]) == ("gpu", "lab", 2048)
    assert requests[pipeline.model]["partition"] == "cpu"


def test_null_resets_an_inherited_inner_section(plan):
    heir = {"extends": "base", "model": {"output": "softmax", "hmm": None}}
    pipelines = plan(
        {"model": {"output": "hmm", "hmm": {"top_k": 2}}}, experiments={"heir": heir}
    ).pipelines
    assert pipelines["heir"].weights.hash == plan().pipelines["base"].weights.hash


def test_an_experiment_keeps_its_resources_when_another_reads_its_output(plan):
    reverse = {"format": "parallel-text", "splits": {"train": DEV, "dev": DEV}}
    backward = {"family": "transformer", "corpus": "reverse", "resources": {"train": {"gpus": 4}}}
    planned = plan(
        corpus=source_from("backward"),
        corpora={"reverse": reverse},
        experiments={"backward": backward},
    )
    assert (
        planned.requests(planned.pipelines.values())[planned.pipelines["backward"].weights]["gpus"]
        == 4
    )


@pytest.mark.parametrize(
    ("key", "near"),
    [
        *[("Patience", "patience"), ("learningrate", "learning_rate"), ("num_epochs", "epochs")],
        *[(key, None) for key in ("beam", "layers", "scheduler", "steps", "eval_every", "lr")],
    ],
)
def test_a_key_is_suggested_only_if_it_is_near(key, near):
    hint = did_you_mean(key, TrainSettings.model_fields)
    assert hint == f"Did you mean `{near}`?" if near else hint.startswith("Choose from: ")
