"""What a user sees of a mistake."""

import subprocess
import sys

import pytest

from seqmill.errors import UserError


def assert_plain(output):
    for noise in ("Traceback", "Exception", "CalledProcessError"):
        assert noise not in output


def test_a_config_mistake_stops_all_before_any_job(project, preloaded):
    project.base["train"]["epocs"] = 3
    output = project.snakemake(fails=True)
    assert "experiments.base.train.epocs: unknown key. Did you mean `epochs`?" in output
    assert_plain(output)
    assert not project.results.exists()


def test_a_target_after_dash_r_is_not_taken_for_a_step(finished, preloaded):
    output = finished.snakemake("-R", "decode", "base", fails=True)
    assert "as in `snakemake base -R decode`" in output


def test_a_failed_job_shows_its_cause_and_its_log(finished, preloaded):
    finished.base["bpe"]["size"] = 8000
    output = finished.snakemake(fails=True)
    assert "`bpe base` failed: `bpe.size` is 8000, but this training data gives at most" in output
    assert_plain(output)
    log = finished.folder / output.split("Its log is ")[1].splitlines()[0]
    assert "`bpe.size` is 8000" in log.read_text(encoding="utf-8")
    assert not (finished.results / "experiments/base").exists(), "it is no longer this config's"


def test_asking_for_a_gpu_where_there_is_none_is_an_error(cheap):
    cheap.base["resources"] = {"train": {"gpus": 1}}
    with pytest.raises(UserError, match=r"asks for 1 GPU, but this machine has 0"):
        cheap.run()


def test_a_missing_library_is_named_before_the_job_starts(finished, preloaded):
    finished.write("lib/sacrebleu.py", "import absent_library")
    output = finished.snakemake("all", "-R", "score", fails=True)
    assert "a library that this job needs does not load" in output
    assert "absent_library" in output
    assert_plain(output)


def test_a_job_refuses_a_file_that_changed_after_planning(cheap):
    cheap.run()
    cheap.write("data/dev.en", cheap.read("data/dev.en") + "one more line\n")
    (job,) = [job for job in cheap.jobs("parse") if job.spec().label == "parse tiny.dev"]
    assert "This job is finished" in cheap.command("run", job.path)
    with pytest.raises(UserError, match=r"dev\.en has changed since"):
        cheap.command("run", job.path, "--force")


def test_planning_and_the_command_line_load_no_heavy_library():
    code = "import sys, seqmill.cli, seqmill.snakemake.session; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "mlflow"} & set(loaded)
