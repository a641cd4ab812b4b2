"""What is computed again and what is not, through the real `snakemake` command."""

import os
import shutil
import signal

import pytest

from tests.brake import Brake
from tests.project import Project
from tests.tiny import number_pairs, write_pairs

FROM_TRAIN = ["decode", "package", "score", "train"]
NOTHING = "Nothing to be done"


def tree(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def spoil_training(project):
    """An edit to the code after which a model learns nothing."""
    edit(project.folder / "lib/seqmill/training/optimizer.py", '["lr"] = rate', '["lr"] = 0.0')


def chrf(project, experiment="base"):
    return project.scores(experiment)["dev"]["chrf"]["value"]


def test_a_run_ends_with_scores_and_a_second_one_does_nothing(finished):
    # The fixture has also moved the checkout.
    assert NOTHING in finished.snakemake()
    before = tree(finished.results)
    output = finished.snakemake()
    assert NOTHING in output
    assert "code has changed" not in output
    assert f"{chrf(finished):.1f} [" in output
    assert tree(finished.results) == before
    summary = (finished.results / "summary.tsv").read_text(encoding="utf-8")
    assert f"base\tdev\tchrf\t{chrf(finished):.4f}\t" in summary


def test_times_names_resources_and_snakemakes_own_folder_do_not_matter(finished):
    (finished.folder / "data/train.en").touch()
    finished.jobs("parse")[0].done.touch()
    finished.jobs("train")[0].done.unlink()
    shutil.rmtree(finished.folder / ".snakemake")
    finished.base["resources"] = {"train": {"threads": 2, "memory": "3G"}}
    finished.config["experiments"] = {"re-named.1": finished.base}
    assert NOTHING in finished.snakemake("re-named.1")
    assert finished.weights("re-named.1") == finished.weights("base")


def test_another_beam_only_decodes_and_reverting_restores_the_links(finished):
    output = finished.results / "experiments/base/dev.hyp"
    before = output.resolve(), finished.scores()
    finished.base["decode"] = {"beam": 3, "nbest": 2}
    assert finished.computed_by("all") == ["decode", "score"]
    assert output.resolve() != before[0]
    assert output.with_name("dev.nbest").exists()

    finished.base["decode"] = {"beam": 2}
    assert NOTHING in finished.snakemake()
    assert (output.resolve(), finished.scores()) == before
    assert not output.with_name("dev.nbest").is_symlink()


def test_one_changed_byte_reruns_what_depends_on_it(finished):
    finished.snakemake()  # Remembers the digests.
    path = finished.folder / "data/dev.de"
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(b"ei", b"eu", 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert finished.computed_by("all") == sorted(["parse", "encode", *FROM_TRAIN])


def test_experiments_share_their_common_jobs_and_a_target_runs_only_its_own(finished):
    finished.config["experiments"] |= {
        "swept": {"extends": "base", "sweep": {"score.lowercase": [False, True]}},
        "other": {"extends": "base", "train": {"seed": 2}},
    }
    assert finished.computed_by("swept") == ["score"]
    assert finished.scores("swept/score.lowercase=false") == finished.scores("base")
    assert "case:lc" in finished.scores("swept/score.lowercase=true")["dev"]["bleu"]["signature"]
    assert not (finished.results / "experiments/other").exists()


def test_forcing_decode_redoes_just_that(finished):
    # The output comes out the same, so its score stands.
    assert finished.computed_by("base", "-R", "decode") == ["decode"]
    assert NOTHING in finished.snakemake()


def test_an_edit_to_model_code_is_announced_and_a_comment_is_not(finished):
    layers = finished.folder / "lib/seqmill/families/transformer/layers.py"
    edit(layers, "# RETURNN's choice", "# Another comment")
    edit(layers, '"""The sublayers.', '"""Another docstring.')
    assert "code has changed" not in finished.snakemake()

    edit(layers, "eps=1e-6", "eps=1e-5")
    output = finished.snakemake()
    assert NOTHING in output
    assert "  train: seqmill.families.transformer.layers\n" in output
    assert "`-R train`" in output
    assert "`revision`" in output


@pytest.mark.parametrize("checkouts", [1, 2])
def test_two_runs_at_once_compute_each_job_once(project, tmp_path, checkouts):
    other = project if checkouts == 1 else project.copy_to(tmp_path / "other")
    for each in (project, other):
        each.env["SEQMILL_RESULTS"] = str(tmp_path / "common")
    runs = [each.start("snakemake", "--cores", 1, "all") for each in (project, other)]
    outputs = [project.finish(run) for run in runs]
    assert len(project.computations()) == len(project.jobs()) == 9
    assert all(f"{chrf(project):.1f} [" in output for output in outputs)


def test_no_score_survives_a_model_retrained_through_another_experiment(finished):
    finished.config["experiments"]["sibling"] = {"extends": "base", "score": {"lowercase": True}}
    finished.snakemake()
    learned = chrf(finished, "sibling")
    spoil_training(finished)
    assert finished.computed_by("base", "-R", "train") == FROM_TRAIN
    assert not (finished.results / "experiments/sibling/scores.json").exists()
    assert "sibling" not in (finished.results / "summary.tsv").read_text(encoding="utf-8")
    assert finished.computed_by("sibling") == ["score"]
    assert chrf(finished, "sibling") < learned


def test_no_score_survives_a_model_retrained_in_another_checkout_at_equal_times(finished, tmp_path):
    learned = chrf(finished)
    other = Project.create(tmp_path / "other")
    other.env["SEQMILL_RESULTS"] = str(finished.results)
    spoil_training(other)
    other.snakemake(finished.jobs("train")[0].done, "-R", "train")
    for job in finished.jobs():  # As if the other run had not known of the later jobs.
        job.done.touch()
    for path in finished.results.rglob("*"):
        os.utime(path, (1e9, 1e9), follow_symlinks=False)
    assert finished.computed_by("all") == ["decode", "package", "score"]
    assert chrf(finished) < learned


def test_no_score_survives_a_deleted_model(finished):
    learned = chrf(finished)
    spoil_training(finished)
    shutil.rmtree(finished.jobs("train")[0].out)
    assert finished.computed_by("all") == FROM_TRAIN
    assert chrf(finished) < learned


def test_a_failed_forced_run_loses_nothing_and_forces_nothing_later(finished):
    weights, trainer = finished.weights(), finished.folder / "lib/seqmill/training/trainer.py"
    edit(trainer, "self._resume()", "1 / 0")
    output = finished.snakemake("all", "-R", "train", fails=True)
    assert "`train base` failed: ZeroDivisionError" in output
    edit(trainer, "1 / 0", "self._resume()")
    assert NOTHING in finished.snakemake()
    assert finished.weights() == weights


def test_a_dry_run_writes_nothing_and_shows_what_would_run(project, finished_original, tmp_path):
    assert "train base" in project.snakemake("-n", "all")
    assert not project.results.exists()

    finished = finished_original.copy_to(tmp_path / "finished")
    shutil.rmtree(finished.jobs("decode")[0].out)
    finished.jobs("train")[0].done.unlink()
    before = tree(finished.results)
    output = finished.snakemake("-n", "all")
    assert "decode base dev" in output
    assert "score base dev" in output
    assert "train base" not in output
    assert tree(finished.results) == before


def test_purging_scratch_retrains_nothing(project, tmp_path):
    scratch = tmp_path / "scratch"
    project.env["SEQMILL_SCRATCH"] = str(scratch)
    project.snakemake()
    assert {out.parts[-3] for out in scratch.glob("*/*/*/out")} == {"parse", "encode"}
    shutil.rmtree(scratch)
    assert NOTHING in project.snakemake()

    splits = project.config["corpora"]["tiny"]["splits"]
    splits["test"] = write_pairs(project.folder, "test", number_pairs(5, seed=3))
    # The training split is parsed again only to count the overlap.
    assert project.computed_by("all") == ["decode", "encode", "parse", "parse", "score"]
    assert "train base" not in project.output
    assert list(project.scores()) == ["dev", "test"]

    shutil.rmtree(scratch)
    edit(project.folder / "lib/seqmill/corpora/splits.py", "indent=2", "indent=3")
    assert "now comes out different" in project.snakemake("all", "-R", "score", fails=True)
    assert NOTHING in project.snakemake()


def test_a_long_command_does_not_bring_back_the_links_of_its_old_config(finished):
    finished.config["experiments"]["long"] = {"extends": "base", "revision": "long"}
    brake = Brake(finished)
    brake.set(2)
    long = finished.start("snakemake", "--cores", 1, "long")
    brake.wait(long)
    finished.base["score"] = {"lowercase": True}
    finished.snakemake("base")
    brake.release()
    finished.finish(long)
    assert "case:lc" in finished.scores()["dev"]["bleu"]["signature"]


def test_repeating_an_interrupted_forced_command_resumes_it(finished):
    brake = Brake(finished)
    brake.set(5)
    forced = finished.start("snakemake", "--cores", 1, "all", "-R", "train")
    brake.wait(forced)
    os.killpg(forced.pid, signal.SIGINT)
    brake.set(9)
    finished.finish(forced, fails=True)
    brake.release()
    assert "resuming after update" in finished.snakemake("all", "-R", "train")
