"""What is computed again and what is not. These are planning's decisions, so no Snakemake runs."""

import os
import shutil

import pytest

from seqmill.engine.steps import STEPS
from seqmill.errors import UserError
from tests import cheap as cheap_steps
from tests.project import Project
from tests.tiny import number_pairs, write_pairs

FROM_TRAIN = ["decode", "package", "score", "train"]


def bleu(project, experiment="base"):
    return project.scores(experiment)["dev"]["bleu"]["value"]


@pytest.fixture
def spoil_training(monkeypatch):
    """A function after which training gives other weights, as if its code had been edited."""

    def train(task):
        cheap_steps.train(task)
        (task.out / "model.safetensors").write_bytes(b"spoilt")

    return lambda: monkeypatch.setitem(vars(STEPS["train"]), "run", train)


def test_times_names_and_resources_do_not_matter(done):
    (done.folder / "data/train.en").touch()
    done.base["resources"] = {"train": {"threads": 2, "memory": "3G"}}
    done.config["experiments"] = {"re-named.1": done.base}
    done.run("re-named.1")
    assert not done.last.scheduled
    assert done.weights("re-named.1") == done.weights("base")


def test_another_beam_only_decodes_and_reverting_restores_the_links(finished):
    output = finished.results / "experiments/base/dev.hyp"
    before = output.resolve(), finished.scores()
    finished.base["decode"] = {"beam": 3, "nbest": 2}
    assert finished.run() == ["decode", "score"]
    assert output.resolve() != before[0]
    assert output.with_name("dev.nbest").exists()

    finished.base["decode"] = {"beam": 2}
    assert finished.run() == []
    assert (output.resolve(), finished.scores()) == before
    assert not output.with_name("dev.nbest").is_symlink()


def test_one_changed_byte_reruns_what_depends_on_it(done, monkeypatch):
    monkeypatch.setattr("seqmill.engine.store.digests.SETTLED_AFTER_NS", -(10**12))
    done.run()  # Remembers the digests.
    path = done.folder / "data/dev.de"
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(b"e", b"u", 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert done.run() == sorted(["parse", "encode", *FROM_TRAIN])


def test_experiments_share_their_common_jobs_and_a_target_runs_only_its_own(done):
    done.config["experiments"] |= {
        "swept": {"extends": "base", "sweep": {"score.lowercase": [False, True]}},
        "seeds": {"extends": "base", "sweep": {"train.seed": [2, 3]}},
    }
    assert done.run("swept") == ["score"]
    assert done.scores("swept/score.lowercase=false") == done.scores("base")
    assert not (done.results / "experiments/seeds").exists()
    assert done.run("seeds/train.seed=3") == FROM_TRAIN
    assert [path.name for path in done.results.glob("experiments/seeds/*")] == ["train.seed=3"]


def test_forcing_decode_redoes_just_that(done):
    assert done.run(force=["decode"]) == ["decode"]  # It comes out the same, so its score stands.
    assert done.run() == []


def test_no_score_survives_a_model_retrained_through_another_experiment(done, spoil_training):
    done.config["experiments"]["sibling"] = {"extends": "base", "score": {"lowercase": True}}
    done.run()
    learned = bleu(done, "sibling")
    spoil_training()
    assert done.run("base", force=["train"]) == FROM_TRAIN
    assert not (done.results / "experiments/sibling/scores.json").exists()
    assert "sibling" not in done.read("results/summary.tsv")
    assert done.run("sibling") == ["score"]
    assert bleu(done, "sibling") != learned


def test_no_score_survives_a_model_retrained_in_another_checkout_at_equal_times(
    done, tmp_path, spoil_training
):
    learned, other = bleu(done), cheap_steps.cheap_project(tmp_path / "other")
    other.env["SEQMILL_RESULTS"] = str(done.results)
    other.base["decode"] = {"beam": 7}
    spoil_training()
    other.run(force=["train"])
    for path in done.results.rglob("*"):
        os.utime(path, (1e9, 1e9), follow_symlinks=False)
    assert done.run() == ["decode", "score"]
    assert bleu(done) != learned


def test_no_score_survives_a_deleted_model(done, spoil_training):
    learned = bleu(done)
    spoil_training()
    shutil.rmtree(done.jobs("train")[0].out)
    assert done.run() == FROM_TRAIN
    assert bleu(done) != learned


def test_a_failed_forced_run_loses_nothing_and_forces_nothing_later(done, monkeypatch):
    weights = done.weights()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setitem(vars(STEPS["train"]), "run", lambda task: 1 / 0)
        done.run(force=["train"])
    assert done.run() == []
    assert done.weights() == weights


def test_purging_scratch_retrains_nothing(cheap, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    cheap.env["SEQMILL_SCRATCH"] = str(scratch)
    cheap.run()
    assert {out.parts[-3] for out in scratch.glob("*/*/*/out")} == {"parse", "encode"}
    shutil.rmtree(scratch)
    assert cheap.run() == []

    splits = cheap.config["corpora"]["tiny"]["splits"]
    splits["test"] = write_pairs(cheap.folder, "test", number_pairs(5, seed=3))
    for side in ("en", "de"):  # The overlap with it is counted, but it is not read again.
        (cheap.folder / f"data/train.{side}").unlink()
    assert cheap.run() == ["decode", "encode", "parse", "score"]
    assert list(cheap.scores()) == ["dev", "test"]

    shutil.rmtree(scratch)
    monkeypatch.setattr("seqmill.data.corpora.splits.SUMMARY", "another.json")
    with pytest.raises(UserError, match="now comes out different"):
        cheap.run(force=["score"])
    assert cheap.run() == []


def test_a_long_command_does_not_bring_back_the_links_of_its_old_config(done, monkeypatch):
    meanwhile = Project(done.folder, {**done.config, "experiments": {"base": {**done.base}}})
    meanwhile.base["score"] = {"lowercase": True}
    newer = []

    def train(task):
        meanwhile.run()
        newer.append(bleu(meanwhile))
        cheap_steps.train(task)

    older = bleu(done)
    monkeypatch.setitem(vars(STEPS["train"]), "run", train)
    done.config["experiments"]["long"] = {"extends": "base", "revision": "long"}
    done.run()
    assert [bleu(done)] == newer != [older]


def test_links_appear_as_jobs_finish(cheap, monkeypatch):
    seen = []

    def train(task):
        seen.append(
            [path.parent.name for path in cheap.results.glob("experiments/*/*/scores.json")]
        )
        cheap_steps.train(task)

    monkeypatch.setitem(vars(STEPS["train"]), "run", train)
    cheap.base["sweep"] = {"train.seed": [1, 2]}
    cheap.run()
    assert seen == [[], ["train.seed=1"]]


def test_only_the_trainings_that_are_left_share_the_cores(cheap):
    def threads():
        trainings = [job for job in cheap.last.scheduled.values() if job.step == "train"]
        return [cheap.last.granted(job)["threads"] for job in trainings]

    cheap.base["sweep"] = {"train.seed": [1, 2, 3, 4]}
    cheap.run(cores=8)
    assert threads() == [2, 2, 2, 2]
    cheap.base["sweep"]["train.seed"].append(5)
    cheap.run(cores=8)
    assert threads() == [8]


def test_an_interrupted_training_keeps_its_number_of_threads(cheap, monkeypatch):
    threads = []
    monkeypatch.setitem(
        vars(STEPS["train"]),
        "run",
        lambda task: threads.append(task.spec.resources["threads"]) or 1 / 0,
    )
    for sweep in ({"train.seed": [1, 2]}, {}):
        cheap.base["sweep"] = sweep
        with pytest.raises(ZeroDivisionError):
            cheap.run(cores=8)
    assert threads == [4, 4]


def test_a_model_that_was_replaced_does_not_come_back_through_reuse(done, spoil_training):
    path = done.folder / "data/train.en"
    original = path.read_bytes()
    path.write_bytes(original.replace(b"\n", b"\r\n"))
    done.run()
    spoil_training()
    done.run(force=["train"])
    path.write_bytes(original)
    assert "train" not in done.run()
    assert done.weights() == b"spoilt"
